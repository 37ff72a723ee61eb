// The kinds of value that a config key can take. A Codec reads and writes one YAML node.
#pragma once

#include <yaml-cpp/yaml.h>

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "run/config/config.h"

namespace hs::config {

template <class T>
struct Codec {
  /// Completes "it must be ...".
  std::string expected;
  /// Nothing if the node is not such a value.
  std::function<std::optional<T>(const YAML::Node&)> read;
  std::function<YAML::Node(const T&)> write;
};

/// A scalar's text in lower case, or "" for any other node.
std::string word(const YAML::Node& node);

enum class Range : uint8_t { positive, non_negative, fraction };

Codec<int64_t> integer(int64_t least, int64_t most = INT32_MAX);
/// Held as bytes.
Codec<int64_t> kibibytes();
Codec<float> number(Range range);
Codec<std::array<float, 2>> two_fractions();
Codec<bool> boolean();
Codec<Precision> precision();
Codec<DType> gradient_dtype();
Codec<Device> device();
Codec<std::filesystem::path> path();
Codec<std::time_t> date();
Codec<LossScaleChoice> loss_scale();
Codec<TokenizerChoice> tokenizer();
Codec<std::vector<std::string>> parameter_names();
Codec<std::vector<std::string>> prompts();
Codec<std::vector<LoraTarget>> lora_targets();
Codec<std::vector<int64_t>> token_ids();
Codec<std::string> identifier(const std::string& expected);
Codec<RecordFields> record_fields();
Codec<std::vector<std::string>> field_names();
/// Held as a text of JSON.
Codec<std::string> json_value();
Codec<TemplateOptions> template_options();
Codec<std::vector<ProgramPart>> program_parts();
Codec<std::vector<Choice>> choices();

template <class T>
Codec<T> one_of(const std::vector<std::pair<std::string, T>>& choices) {
  std::string expected;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (i > 0) expected += i + 1 < choices.size() ? ", " : " or ";
    expected += choices[i].first;
  }
  return {expected,
          [choices](const YAML::Node& node) -> std::optional<T> {
            for (const auto& [name, value] : choices) {
              if (word(YAML::Node{name}) == word(node)) return value;
            }
            return std::nullopt;
          },
          [choices](const T& chosen) {
            for (const auto& [name, value] : choices) {
              if (value == chosen) return YAML::Node{name};
            }
            return YAML::Node{};
          }};
}

/// Also accepts `auto`, for the value `meaning`.
template <class T>
Codec<T> or_auto(const Codec<T>& codec, T meaning) {
  return {codec.expected + ", or auto",
          [read = codec.read, meaning](const YAML::Node& node) {
            return word(node) == "auto" ? meaning : read(node);
          },
          [write = codec.write, meaning](const T& value) {
            return value == meaning ? YAML::Node{"auto"} : write(value);
          }};
}

enum class Absent : uint8_t { null, automatic };

/// Also accepts `null` or `auto`, for no value.
template <class T>
Codec<std::optional<T>> or_absent(Absent absent, const Codec<T>& codec) {
  const bool null = absent == Absent::null;
  return {codec.expected + (null ? ", or null" : ", or auto"),
          [=](const YAML::Node& node) -> std::optional<std::optional<T>> {
            if (null ? node.IsNull() : word(node) == "auto") return std::optional<T>{};
            if (std::optional<T> value = codec.read(node)) return {value};
            return std::nullopt;
          },
          [=](const std::optional<T>& value) {
            if (value) return codec.write(*value);
            return null ? YAML::Node{YAML::NodeType::Null} : YAML::Node{"auto"};
          }};
}

}  // namespace hs::config
