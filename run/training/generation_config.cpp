#include "run/training/generation_config.h"

#include <algorithm>

#include "src/tokenizer/rules.h"

namespace hs {
namespace {

/// A setting that is not built, and the number at which it does nothing.
struct Unbuilt {
  const char* key;
  std::optional<float> idle_at{};
  bool only_samples = false;
};

// All others are followed, serve one of these, or change only speed or what is returned.
constexpr std::array kUnbuilt{Unbuilt{"num_beams", 1},
                              Unbuilt{"penalty_alpha", 0},
                              Unbuilt{"guidance_scale", 1},
                              Unbuilt{"encoder_repetition_penalty", 1},
                              Unbuilt{"encoder_no_repeat_ngram_size", 0},
                              Unbuilt{"forced_bos_token_id"},
                              Unbuilt{"forced_decoder_ids"},
                              Unbuilt{"force_words_ids"},
                              Unbuilt{"constraints"},
                              Unbuilt{"begin_suppress_tokens"},
                              Unbuilt{"sequence_bias"},
                              Unbuilt{"exponential_decay_length_penalty"},
                              Unbuilt{"stop_strings"},
                              Unbuilt{"max_time"},
                              Unbuilt{"token_healing"},
                              Unbuilt{"dola_layers"},
                              Unbuilt{"watermarking_config"},
                              Unbuilt{"min_p", 0, true},
                              Unbuilt{"top_h", 1, true},
                              Unbuilt{"typical_p", 1, true},
                              Unbuilt{"epsilon_cutoff", 0, true},
                              Unbuilt{"eta_cutoff", 0, true}};

std::vector<JsonInput> items_of(const JsonInput& list) {
  return list ? list.items() : std::vector<JsonInput>{};
}

void read_setting(const JsonInput& json, int64_t& setting) {
  if (json) setting = json.integer();
}

void read_setting(const JsonInput& json, float& setting) {
  if (json) setting = json.number();
}

}  // namespace

GenerateOptions with_generation_config(GenerateOptions options, const Tokenizer& tokenizer) {
  const JsonInput json = generation_config(rules_of(tokenizer).files);
  read_setting(json["max_new_tokens"], options.max_tokens);
  read_setting(json["min_new_tokens"], options.min_tokens);
  if (!json["max_new_tokens"]) read_setting(json["max_length"], options.max_length);
  if (!json["min_new_tokens"]) read_setting(json["min_length"], options.min_length);
  read_setting(json["repetition_penalty"], options.repetition_penalty);
  read_setting(json["no_repeat_ngram_size"], options.no_repeat_ngram_size);
  for (const JsonInput& id : items_of(json["suppress_tokens"]))
    options.banned.push_back({static_cast<int32_t>(id.integer())});
  for (const JsonInput& word : items_of(json["bad_words_ids"])) {
    std::vector<int32_t>& ids = options.banned.emplace_back();
    for (const JsonInput& id : word.items()) ids.push_back(static_cast<int32_t>(id.integer()));
    // As in transformers, an end token is no bad word.
    if (ids.size() == 1 && std::ranges::count(tokenizer.end_tokens(), ids[0]) > 0)
      options.banned.pop_back();
  }
  if (!json["do_sample"].flag()) return options;
  options.temperature = 1;  // these two are transformers' defaults
  options.top_k = 50;
  read_setting(json["temperature"], options.temperature);
  read_setting(json["top_k"], options.top_k);
  read_setting(json["top_p"], options.top_p);
  return options;
}

void require_generation_config_followed(const Tokenizer& tokenizer, bool samples) {
  const JsonInput json = generation_config(rules_of(tokenizer).files);
  for (const auto& [key, idle_at, only_samples] : kUnbuilt) {
    const JsonInput value = json[key];
    if (!value.is_set() || (only_samples && !samples) || (idle_at && value.number() == *idle_at))
      continue;
    value.reject(
        "which is not supported; --ignore-generation-config writes without that file's settings");
  }
}

}  // namespace hs
