// Reading the keys of a config.json.
#pragma once

#include "halfstep/transformer_config.h"
#include "src/formats/json_input.h"

namespace hs {

inline constexpr const char* kUnsupported = "which is not supported";
/// How the names of transformers' classes with a head for labels end.
inline constexpr const char* kClassifies = "ForSequenceClassification";
inline constexpr const char* kTags = "ForTokenClassification";

/// The same for an encoder, whatever its head.
inline const char* encoder_class_of(const TransformerConfig& config) {
  if (config.labels == 0) return "Model";
  return config.head == HeadKind::tags ? kTags : kClassifies;
}

inline int64_t size_or(const JsonInput& json, int64_t absent) {
  return json ? json.integer(1) : absent;
}

inline float number_or(const JsonInput& json, float absent) {
  return json ? json.positive_number() : absent;
}

inline float rate_or(const JsonInput& json, float absent) {
  if (json && (json.number() < 0 || json.number() >= 1))
    json.reject("but must be from 0 to under 1");
  return json ? json.number() : absent;
}

inline void require_flag(const JsonInput& json, bool supported) {
  if (json.flag(supported) != supported) json.reject(kUnsupported);
}

/// One that takes no gate.
inline Activation activation_or(const JsonInput& json, const char* absent) {
  const std::string name = json ? json.text() : absent;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::gelu_tanh;
  }
  if (name == "gelu") return Activation::gelu;
  if (name != "relu") json.reject(kUnsupported);
  return Activation::relu;
}

inline const char* their_name_of(Activation ungated) {
  if (ungated == Activation::relu) return "relu";
  return ungated == Activation::gelu ? "gelu" : "gelu_new";
}

inline void require_divisor(const JsonInput& json, int64_t divisor, int64_t of) {
  if (of % divisor != 0) json.reject("but must divide ", of);
}

/// A sliding window has no effect if it is as long as any text that the model takes.
inline void require_whole_window(const JsonInput& window, const TransformerConfig& config) {
  if (size_or(window, config.max_seq_len) < config.max_seq_len)
    window.reject("but windows are not built for this family");
}

}  // namespace hs
