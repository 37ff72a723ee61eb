#include "run/config/config_values.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <sstream>

#include "models/shared/model_shape.h"
#include "run/config/local_time.h"
#include "src/base/files.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs::config {
namespace {

/// Whatever the locale, and with `_` allowed between digits.
template <class T>
std::optional<T> parse(std::string text) {
  std::erase(text, '_');
  return number_spelled<T>(text.substr(text.starts_with('+') ? 1 : 0));
}

std::optional<int64_t> parse_integer(const std::string& text) {
  if (const auto whole = parse<int64_t>(text)) return whole;
  if (text.ends_with(".000")) return std::nullopt;  // ten, or ten thousand?
  const auto real = parse<double>(text);            // such as 1e4
  if (!real || std::trunc(*real) != *real || std::abs(*real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

/// The shortest text that reads back as `value`.
YAML::Node write_float(float value) {
  std::array<char, 32> text{};
  std::to_chars(text.data(), text.data() + text.size() - 1, value, std::chars_format::general);
  std::string written = text.data();
  // YAML 1.1 readers, PyYAML among them, take 1e-05 for a string.
  if (const size_t e = written.find('e');
      e != std::string::npos && written.find('.') == std::string::npos) {
    written.insert(e, ".0");
  }
  return YAML::Node{written};
}

const char* describe(Range range) {
  if (range == Range::fraction) return "a number from 0 to under 1";
  return range == Range::positive ? "a positive number" : "a number of at least 0";
}

constexpr const char* kBinaryTag = "tag:yaml.org,2002:binary";

std::optional<std::filesystem::path> read_path(const YAML::Node& node) {
  std::string text = node.Scalar();
  if (node.Tag() == kBinaryTag) {
    const std::vector<unsigned char> bytes = YAML::DecodeBase64(text);
    text.assign(bytes.begin(), bytes.end());
  }
  if (text.empty() || text.find('\0') != std::string::npos) return std::nullopt;
  return with_home(text);
}

/// A path may be any bytes, but YAML's text may not.
YAML::Node write_path(const std::filesystem::path& path) {
  const std::string text =
      path == InputFile::kStandardInput ? path : std::filesystem::absolute(path);
  const YAML::Node plain{text};
  if (printable(text) == text && YAML::Load(YAML::Dump(plain)).Scalar() == text) return plain;
  YAML::Node binary{
      YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(text.data()), text.size())};
  binary.SetTag(kBinaryTag);
  return binary;
}

std::string short_type_name(std::string name) {
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name == "float16" || name == "half") return "fp16";
  if (name == "float32" || name == "float") return "fp32";
  return name == "bfloat16" ? "bf16" : name;
}

/// Also accepts PyTorch's names for the types.
template <class T>
Codec<T> with_long_names(Codec<T> codec) {
  codec.read = [read = codec.read](const YAML::Node& node) {
    return read(YAML::Node{short_type_name(word(node))});
  };
  return codec;
}

Codec<std::string> some_text() {
  return {.read =
              [](const YAML::Node& node) {
                return node.IsScalar() && !node.Scalar().empty() ? std::optional{node.Scalar()}
                                                                 : std::nullopt;
              },
          .write = [](const std::string& text) { return YAML::Node{text}; }};
}

/// LoRA's targets, which may be named as peft names the layers of a Llama, a GPT-2, a BERT or a T5.
YAML::Node in_our_words(const std::vector<std::string>& targets) {
  // clang-format off
  const std::map<std::string, std::vector<std::string>> ours{
      {"q_proj", {"q"}}, {"k_proj", {"k"}}, {"v_proj", {"v"}}, {"o_proj", {"o"}},
      {"gate_proj", {"gate"}}, {"up_proj", {"up"}}, {"down_proj", {"down"}}, {"lm_head", {"head"}},
      {"qkv_proj", {"qkv"}}, {"gate_up_proj", {"gate_up"}}, {"wqkv", {"qkv"}},
      {"mlp.wi", {"gate_up"}}, {"attn.wo", {"o"}},
      {"c_attn", {"qkv"}}, {"c_fc", {"up"}}, {"c_proj", {"o", "down"}},
      {"attn.c_proj", {"o"}}, {"mlp.c_proj", {"down"}},
      {"query", {"q"}}, {"key", {"k"}}, {"value", {"v"}}, {"dense", {"o", "up", "down"}},
      {"attention.output.dense", {"o"}}, {"intermediate.dense", {"up"}},
      {"output.dense", {"o", "down"}},
      {"q_lin", {"q"}}, {"k_lin", {"k"}}, {"v_lin", {"v"}}, {"out_lin", {"o"}},
      {"lin1", {"up"}}, {"lin2", {"down"}},
      {"wi", {"up"}}, {"wi_0", {"gate"}}, {"wi_1", {"up"}}, {"wo", {"down"}}};
  // clang-format on
  YAML::Node list;
  for (const std::string& target : targets) {
    std::istringstream names{in_lower_case(target)};  // LlamaFactory parts them with commas
    for (std::string name; std::getline(names >> std::ws, name, ',');) {
      for (const std::string_view parent :
           {"self_attn.", "attn.", "attention.", "self.", "mlp.", "ffn."}) {
        if (!ours.contains(name) && name.starts_with(parent)) name.erase(0, parent.size());
      }
      for (const std::string& own : ours.contains(name) ? ours.at(name) : std::vector{name})
        list.push_back(own);
    }
  }
  return list;
}

/// One value alone counts as a list of one, and null as an empty one.
template <class T>
Codec<std::vector<T>> list_of(const Codec<T>& item, std::string expected) {
  return {std::move(expected),
          [item](const YAML::Node& node) -> std::optional<std::vector<T>> {
            std::vector<YAML::Node> nodes;
            if (node.IsSequence()) std::copy(node.begin(), node.end(), std::back_inserter(nodes));
            if (!node.IsSequence() && !node.IsNull()) nodes.push_back(node);
            std::vector<T> values;
            for (const YAML::Node& element : nodes) {
              const std::optional<T> value = item.read(element);
              if (!value) return std::nullopt;
              values.push_back(*value);
            }
            return values;
          },
          [item](const std::vector<T>& values) {
            YAML::Node node{YAML::NodeType::Sequence};
            for (const T& value : values) node.push_back(item.write(value));
            node.SetStyle(YAML::EmitterStyle::Flow);
            return node;
          }};
}

}  // namespace

std::string word(const YAML::Node& node) {
  return node.IsScalar() ? in_lower_case(node.Scalar()) : "";
}

Codec<int64_t> integer(int64_t least, int64_t most) {
  return {"a whole number from " + std::to_string(least) + " to " + std::to_string(most),
          [=](const YAML::Node& node) {
            const auto value = parse_integer(word(node));
            return value && *value >= least && *value <= most ? value : std::nullopt;
          },
          [](int64_t value) { return YAML::Node{std::to_string(value)}; }};
}

Codec<int64_t> kibibytes() {
  const Codec<int64_t> count = integer(1, 4 << 20);
  return {count.expected,
          [count](const YAML::Node& node) {
            const auto value = count.read(node);
            return value ? std::optional{*value << 10} : std::nullopt;
          },
          [count](int64_t bytes) { return count.write(bytes >> 10); }};
}

Codec<float> number(Range range) {
  return {describe(range),
          [range](const YAML::Node& node) -> std::optional<float> {
            const auto value = parse<float>(word(node));
            if (!value || !std::isfinite(*value) || *value < 0) return std::nullopt;
            const bool outside = (range == Range::positive && *value == 0) ||
                                 (range == Range::fraction && *value >= 1);
            return outside ? std::nullopt : value;
          },
          write_float};
}

Codec<std::array<float, 2>> two_fractions() {
  return {"two numbers from 0 to under 1, such as [0.9, 0.999]",
          [](const YAML::Node& node) -> std::optional<std::array<float, 2>> {
            if (!node.IsSequence() || node.size() != 2) return std::nullopt;
            const auto first = number(Range::fraction).read(node[0]);
            const auto second = number(Range::fraction).read(node[1]);
            if (!first || !second) return std::nullopt;
            return std::array{*first, *second};
          },
          [](const std::array<float, 2>& values) {
            YAML::Node node;
            for (const float value : values) node.push_back(write_float(value));
            node.SetStyle(YAML::EmitterStyle::Flow);
            return node;
          }};
}

Codec<bool> boolean() {
  return {"true or false",
          [](const YAML::Node& node) {
            bool value = false;
            return YAML::convert<bool>::decode(node, value) ? std::optional{value} : std::nullopt;
          },
          [](bool value) { return YAML::Node{value}; }};
}

Codec<Precision> precision() {
  using enum Precision;
  return with_long_names(one_of<Precision>(
      {{"fp32", fp32}, {"tf32", tf32}, {"fp16", fp16}, {"bf16", bf16}, {"fp8", fp8}}));
}

Codec<DType> gradient_dtype() {
  return with_long_names(one_of<DType>({{"fp32", DType::fp32}, {"bf16", DType::bf16}}));
}

Codec<Device> device() {
  return {"cpu, cuda or cuda:N",
          [](const YAML::Node& node) -> std::optional<Device> {
            const std::string name = word(node);
            if (name == "cpu") return Device::cpu();
            if (name == "cuda") return Device::cuda();
            const auto index =
                name.starts_with("cuda:") ? parse<int>(name.substr(5)) : std::nullopt;
            return index && *index >= 0 ? std::optional{Device::cuda(*index)} : std::nullopt;
          },
          [](Device value) { return YAML::Node{to_string(value)}; }};
}

Codec<std::filesystem::path> path() { return {"a path", read_path, write_path}; }

Codec<std::time_t> date() {
  const auto text_of = [](std::time_t day) { return fmt::format("{:%F}", local_time(day)); };
  return {"a date, such as 2025-12-31",
          [text_of](const YAML::Node& node) -> std::optional<std::time_t> {
            std::tm parts{.tm_isdst = -1};
            if (!strptime(word(node).c_str(), "%F", &parts)) return std::nullopt;
            const std::time_t day = std::mktime(&parts);
            return text_of(day) == word(node) ? std::optional{day} : std::nullopt;
          },
          [text_of](std::time_t day) { return YAML::Node{text_of(day)}; }};
}

Codec<LossScaleChoice> loss_scale() {
  return {"dynamic or a positive number",
          [](const YAML::Node& node) -> std::optional<LossScaleChoice> {
            if (word(node) == "dynamic") return DynamicScale{};
            return number(Range::positive).read(node);
          },
          [](const LossScaleChoice& choice) {
            const float* fixed = std::get_if<float>(&choice);
            return fixed ? write_float(*fixed) : YAML::Node{"dynamic"};
          }};
}

Codec<TokenizerChoice> tokenizer() {
  using enum Tokenizer::Kind;
  return {"byte, char or the path of a tokenizer.json",
          [](const YAML::Node& node) -> std::optional<TokenizerChoice> {
            if (word(node) == "byte") return TokenizerChoice{bytes};
            if (word(node) == "char") return TokenizerChoice{characters};
            const auto file = path().read(node);
            return file ? std::optional{TokenizerChoice{bpe, *file}} : std::nullopt;
          },
          [](const TokenizerChoice& choice) {
            if (choice.kind == bpe) return path().write(choice.path);
            return YAML::Node{choice.kind == bytes ? "byte" : "char"};
          }};
}

Codec<std::vector<std::string>> parameter_names() {
  return list_of(some_text(),
                 "a list of parameters' names or their prefixes, such as [tokens, blocks.0]");
}

Codec<std::vector<Choice>> choices() {
  const auto key =
      one_of<Choice>({{"data.seq_len", Choice::seq_len}, {"data.batch_size", Choice::batch_size}});
  return list_of(key, "a list of " + key.expected);
}

Codec<std::vector<std::string>> prompts() {
  return list_of(some_text(), R"(a list of texts in quotes, such as ["Q: Who are you?"])");
}

Codec<std::vector<LoraTarget>> lora_targets() {
  const Codec<LoraTarget> target = one_of(names_of(LoraTarget{}));
  const auto list = list_of(target, "all, or a list of " + target.expected);
  return {list.expected,
          [list](const YAML::Node& node) -> std::optional<std::vector<LoraTarget>> {
            const std::string only = word(node.IsSequence() && node.size() == 1 ? node[0] : node);
            if (only == "all" || only == "all-linear") return std::vector<LoraTarget>{};
            const auto names = list_of(some_text(), "").read(node);
            return names && !names->empty() ? list.read(in_our_words(*names)) : std::nullopt;
          },
          [list](const std::vector<LoraTarget>& targets) {
            return targets.empty() ? YAML::Node{"all"} : list.write(targets);
          }};
}

Codec<std::vector<int64_t>> token_ids() { return list_of(integer(0), "a list of token ids"); }

Codec<std::string> identifier(const std::string& expected) {
  return {expected,
          [](const YAML::Node& node) {
            return is_identifier(word(node)) ? std::optional{word(node)} : std::nullopt;
          },
          [](const std::string& name) { return YAML::Node{name}; }};
}

Codec<RecordFields> record_fields() {
  return {"pairs of our name and the file's, such as {prompt: question, completion: answer}",
          [](const YAML::Node& node) -> std::optional<RecordFields> {
            if (!node.IsMap() && !node.IsNull()) return std::nullopt;
            RecordFields fields;
            for (const auto& pair : node) {
              const auto theirs = some_text().read(pair.second);
              if (!theirs || !fields.emplace(word(pair.first), *theirs).second) return std::nullopt;
            }
            return fields;
          },
          [](const RecordFields& fields) {
            YAML::Node node{YAML::NodeType::Map};
            for (const auto& [ours, theirs] : fields) node[ours] = theirs;
            node.SetStyle(YAML::EmitterStyle::Flow);
            return node;
          }};
}

Codec<std::vector<std::string>> field_names() {
  return list_of(some_text(), "a list of names, such as [id, label, text]");
}

Codec<std::vector<ProgramPart>> program_parts() {
  using enum ProgramPart;
  const auto part = one_of<ProgramPart>(
      {{"model", model}, {"data", data}, {"update_rule", update_rule}, {"task", task}});
  return list_of(part, "a list of " + part.expected);
}

}  // namespace hs::config
