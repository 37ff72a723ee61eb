#include "models/shared/rope_config.h"

#include "models/shared/config_fields.h"

namespace hs {
namespace {

using Kind = RopeScaling::Kind;

constexpr const char* kOriginalLength = "original_max_position_embeddings";

RopeScaling read_scaling(const JsonInput& json, const JsonInput& rope, int64_t max_seq_len) {
  const JsonInput type = rope["rope_type"] ? rope["rope_type"] : rope["type"];
  if (!type || type.text() == "default") return {};
  if (type.text() == "linear") return {Kind::linear, rope["factor"].positive_number()};
  if (type.text() != "llama3") type.reject("but only default, linear and llama3 are supported");
  const RopeScaling scaling{
      Kind::llama3, rope["factor"].positive_number(), rope["low_freq_factor"].positive_number(),
      rope["high_freq_factor"].positive_number(),
      size_or(json[kOriginalLength], size_or(rope[kOriginalLength], max_seq_len))};
  if (scaling.high_freq_factor <= scaling.low_freq_factor)
    rope["high_freq_factor"].reject("but must be above low_freq_factor");
  return scaling;
}

}  // namespace

void read_rope(const JsonInput& json, TransformerConfig& config) {
  // Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
  const bool is_older = json["rope_scaling"] && !json["rope_scaling"].members().empty();
  const JsonInput rope = json[is_older ? "rope_scaling" : "rope_parameters"];
  for (const JsonInput& share : {json["partial_rotary_factor"], rope["partial_rotary_factor"]}) {
    if (number_or(share, 1) != 1) share.reject(kUnsupported);
  }
  for (const JsonInput& own : {rope["full_attention"], rope["sliding_attention"]}) {
    if (own) own.reject("but only one RoPE for all layers is supported");
  }
  require_flag(json["rope_interleaved"], false);
  const JsonInput newer_base = json["rope_parameters"]["rope_theta"];
  config.rope_base = number_or(rope["rope_theta"], number_or(json["rope_theta"], config.rope_base));
  if (number_or(newer_base, config.rope_base) != config.rope_base)
    newer_base.reject("but transformers ignores it beside rope_scaling; keep one of the two");
  config.rope_scaling = read_scaling(json, rope, config.max_seq_len);
}

Json write_rope(const TransformerConfig& config) {
  const RopeScaling& scaling = config.rope_scaling;
  Json json{{"rope_theta", number(config.rope_base)}};
  if (scaling.kind == Kind::linear) {
    json["rope_scaling"] = {{"rope_type", "linear"}, {"factor", number(scaling.factor)}};
  } else if (scaling.kind == Kind::llama3) {
    json["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", number(scaling.factor)},
                            {"low_freq_factor", number(scaling.low_freq_factor)},
                            {"high_freq_factor", number(scaling.high_freq_factor)},
                            {kOriginalLength, scaling.original_length}};
  }
  return json;
}

}  // namespace hs
