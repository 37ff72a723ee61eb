#include "models/shared/rope_config.h"

#include <cmath>

#include "models/shared/config_fields.h"

namespace hs {
namespace {

using Kind = RopeScaling::Kind;

constexpr const char* kOriginalLength = "original_max_position_embeddings";
constexpr const char* kRotatedShare = "partial_rotary_factor";
constexpr const char* kAttentionFactor = "attention_factor";

float stretch_of(const RopeScaling& scaling, int64_t max_seq_len) {
  return static_cast<float>(max_seq_len) / static_cast<float>(scaling.original_length);
}

float yarn_attention_factor(float stretch, float slope = 1) {
  return stretch <= 1 ? 1 : 1 + (0.1F * slope * std::log(stretch));
}

float longrope_attention_factor(float stretch, int64_t original_length) {
  const float growth = std::log(stretch) / std::log(static_cast<float>(original_length));
  return stretch <= 1 ? 1 : std::sqrt(1 + growth);
}

void read_llama3(const JsonInput& rope, RopeScaling& scaling) {
  scaling.kind = Kind::llama3;
  scaling.factor = rope["factor"].positive_number();
  scaling.low_freq_factor = rope["low_freq_factor"].positive_number();
  scaling.high_freq_factor = rope["high_freq_factor"].positive_number();
  if (scaling.high_freq_factor <= scaling.low_freq_factor)
    rope["high_freq_factor"].reject("but must be above low_freq_factor");
}

void read_yarn(const JsonInput& rope, int64_t max_seq_len, RopeScaling& scaling) {
  scaling.kind = Kind::yarn;
  scaling.factor = number_or(rope["factor"], stretch_of(scaling, max_seq_len));
  scaling.low_freq_factor = number_or(rope["beta_slow"], 1);
  scaling.high_freq_factor = number_or(rope["beta_fast"], 32);
  if (scaling.high_freq_factor <= scaling.low_freq_factor)
    rope["beta_fast"].reject("but must be above beta_slow");
  scaling.truncate = rope["truncate"].flag(true);
  const float own = rope["mscale"] ? rope["mscale"].number() : 0;
  const float shared = rope["mscale_all_dim"] ? rope["mscale_all_dim"].number() : 0;
  const float usual = own > 0 && shared > 0 ? yarn_attention_factor(scaling.factor, own) /
                                                  yarn_attention_factor(scaling.factor, shared)
                                            : yarn_attention_factor(scaling.factor);
  scaling.attention_factor = number_or(rope[kAttentionFactor], usual);
}

void read_longrope(const JsonInput& rope, int64_t max_seq_len, RopeScaling& scaling) {
  scaling.kind = Kind::longrope;
  for (const JsonInput& factor : rope["short_factor"].items())
    scaling.short_factors.push_back(factor.positive_number());
  for (const JsonInput& factor : rope["long_factor"].items())
    scaling.long_factors.push_back(factor.positive_number());
  if (scaling.long_factors.size() != scaling.short_factors.size())
    rope["long_factor"].reject("but must be as long as short_factor");
  const float stretch = number_or(rope["factor"], stretch_of(scaling, max_seq_len));
  scaling.attention_factor = number_or(rope[kAttentionFactor],
                                       longrope_attention_factor(stretch, scaling.original_length));
}

RopeScaling read_scaling(const JsonInput& rope, int64_t original_length, int64_t max_seq_len) {
  const JsonInput type = rope["rope_type"] ? rope["rope_type"] : rope["type"];
  if (!type || type.text() == "default") return {};
  if (type.text() == "linear") return {Kind::linear, rope["factor"].positive_number()};
  RopeScaling scaling{.original_length = original_length > 0
                                             ? original_length
                                             : size_or(rope[kOriginalLength], max_seq_len)};
  if (type.text() == "llama3") {
    read_llama3(rope, scaling);
  } else if (type.text() == "yarn") {
    read_yarn(rope, max_seq_len, scaling);
  } else if (type.text() == "longrope" || type.text() == "su") {
    read_longrope(rope, max_seq_len, scaling);
  } else {
    type.reject("but only default, linear, llama3, yarn and longrope are built");
  }
  return scaling;
}

bool has_older_scaling(const JsonInput& json) { return json["rope_scaling"].is_set(); }

Json numbers_of(const std::vector<float>& values) {
  Json list = Json::array();
  for (const float value : values) list.push_back(number(value));
  return list;
}

Json write_scaling(const RopeScaling& scaling, int64_t max_seq_len) {
  const Json factor = number(scaling.factor);
  const Json low = number(scaling.low_freq_factor);
  const Json high = number(scaling.high_freq_factor);
  if (scaling.kind == Kind::linear) return {{"rope_type", "linear"}, {"factor", factor}};
  if (scaling.kind == Kind::llama3) {
    return {{"rope_type", "llama3"},
            {"factor", factor},
            {"low_freq_factor", low},
            {"high_freq_factor", high},
            {kOriginalLength, scaling.original_length}};
  }
  // Version 4 of transformers takes no further key for Phi-3, so a usual value is left out.
  Json json{{"type", "longrope"},
            {"short_factor", numbers_of(scaling.short_factors)},
            {"long_factor", numbers_of(scaling.long_factors)}};
  float usual =
      longrope_attention_factor(stretch_of(scaling, max_seq_len), scaling.original_length);
  if (scaling.kind == Kind::yarn) {
    json = {{"rope_type", "yarn"},
            {"factor", factor},
            {"beta_slow", low},
            {"beta_fast", high},
            {kOriginalLength, scaling.original_length}};
    usual = yarn_attention_factor(scaling.factor);
  }
  if (!scaling.truncate) json["truncate"] = false;
  if (scaling.attention_factor != usual) json[kAttentionFactor] = number(scaling.attention_factor);
  return json;
}

}  // namespace

RopeOptions RopeConfig::options(int64_t head_size) const {
  const auto width = static_cast<int64_t>(share * static_cast<double>(head_size));
  const int64_t factors = std::ssize(scaling.short_factors);
  require(width > 0 && width % 2 == 0, "RoPE", "it would rotate ", width, " of a head's ",
          head_size, " elements, but that must be an even number above 0");
  require(scaling.kind != Kind::longrope || 2 * factors == width, "RoPE", "short_factor has ",
          factors, " numbers, but ", width / 2, " pairs of each head rotate");
  return {.base = base, .scaling = scaling, .width = width};
}

RopeConfig read_rope(const JsonInput& json, float default_base, int64_t max_seq_len,
                     int64_t original_length) {
  // Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
  const JsonInput rope = json[has_older_scaling(json) ? "rope_scaling" : "rope_parameters"];
  for (const JsonInput& own : {rope["full_attention"], rope["sliding_attention"]}) {
    if (own) own.reject("but this family has one RoPE for all layers");
  }
  require_flag(json["rope_interleaved"], false);
  const float base = number_or(rope["rope_theta"], number_or(json["rope_theta"], default_base));
  const JsonInput newer_base = json["rope_parameters"]["rope_theta"];
  if (number_or(newer_base, base) != base)
    newer_base.reject("but transformers ignores it beside rope_scaling; keep one of the two");
  const JsonInput share = rope[kRotatedShare] ? rope[kRotatedShare] : json[kRotatedShare];
  if (number_or(share, 1) > 1) share.reject("but must be at most 1");
  return {base, read_scaling(rope, size_or(json[kOriginalLength], original_length), max_seq_len),
          share ? share.precise_number() : 1};
}

RopeConfig read_rope_of_type(const JsonInput& json, const char* type, const char* older_key,
                             float default_base, int64_t max_seq_len, bool older_scaling) {
  const JsonInput own = json["rope_parameters"][type];
  const JsonInput rope = older_scaling && has_older_scaling(json) ? json["rope_scaling"] : own;
  for (const JsonInput& share : {json[kRotatedShare], rope[kRotatedShare]}) {
    if (number_or(share, 1) != 1) share.reject(kUnsupported);
  }
  const float base = number_or(own["rope_theta"], number_or(json[older_key], default_base));
  const RopeConfig config{number_or(rope["rope_theta"], base), read_scaling(rope, 0, max_seq_len)};
  if (config.scaling.kind == Kind::longrope) rope.reject("but this family has no LongRoPE");
  return config;
}

Json write_rope(const RopeConfig& rope, int64_t max_seq_len) {
  Json json{{"rope_theta", number(rope.base)}};
  const RopeScaling& scaling = rope.scaling;
  if (scaling.kind != Kind::none) json["rope_scaling"] = write_scaling(scaling, max_seq_len);
  if (scaling.kind == Kind::longrope) json[kOriginalLength] = scaling.original_length;
  if (rope.share != 1) json[kRotatedShare] = rope.share;
  return json;
}

}  // namespace hs
