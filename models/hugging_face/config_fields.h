// Reading the keys of a config.json.
#pragma once

#include "halfstep/transformer_config.h"
#include "src/formats/json_input.h"

namespace hs::hugging_face {

inline constexpr const char* kUnsupported = "which is not supported";

inline int64_t size_or(const JsonInput& json, int64_t absent) {
  return json ? json.integer(1) : absent;
}

inline float number_or(const JsonInput& json, float absent) {
  return json ? json.positive_number() : absent;
}

inline void require_flag(const JsonInput& json, bool supported) {
  if (json.flag(supported) != supported) json.reject(kUnsupported);
}

inline void require_divisor(const JsonInput& json, int64_t divisor, int64_t of) {
  if (of % divisor != 0) json.reject("but must divide " + std::to_string(of));
}

/// A sliding window has no effect if it is as long as any text that the model takes.
inline void require_whole_window(const JsonInput& window, const TransformerConfig& config) {
  if (size_or(window, config.max_seq_len) < config.max_seq_len)
    window.reject("but sliding windows are not supported");
}

}  // namespace hs::hugging_face
