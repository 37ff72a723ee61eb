#include "src/tokenizer/normalizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/character_map.h"
#include "src/tokenizer/pattern.h"
#include "src/tokenizer/steps.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

Normalized nfc(std::string_view text, size_t /*most_bytes*/) {
  return {in_normal_form(text, NormalForm::nfc)};
}

/// The blocks of Han characters, with the gap at U+2B820 that the tokenizers package has.
bool is_chinese(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kBlocks{{{0x3400, 0x4DBF},
                                                                  {0x4E00, 0x9FFF},
                                                                  {0xF900, 0xFAFF},
                                                                  {0x20000, 0x2A6DF},
                                                                  {0x2A700, 0x2B81F},
                                                                  {0x2B920, 0x2CEAF},
                                                                  {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(
      kBlocks, [code](const auto& block) { return code >= block.first && code <= block.second; });
}

class BertNormalizer {
 public:
  explicit BertNormalizer(const JsonInput& step)
      : cleans_(step["clean_text"].flag(true)),
        spaces_chinese_(step["handle_chinese_chars"].flag(true)),
        lowers_(step["lowercase"].flag(true)),
        strips_accents_(step["strip_accents"].flag(lowers_)) {}

  Normalized operator()(std::string_view text, size_t most_bytes) const {
    std::string clean;
    for_each_character(text, [&](char32_t code, size_t /*offset*/) { clean += cleaned(code); });
    if (strips_accents_) {
      if (auto apart = in_normal_form(clean, NormalForm::nfd)) clean = std::move(*apart);
    }
    std::string result;
    for_each_character(clean, [&](char32_t code, size_t /*offset*/) {
      if (strips_accents_ && is_nonspacing_mark(code)) return;
      result += lowers_ ? lower_case_of(code) : to_utf8(code);
    });
    check_growth(result, most_bytes);
    return {std::move(result)};
  }

 private:
  std::string cleaned(char32_t code) const {
    if (cleans_) {
      if (code == '\t' || code == '\n' || code == '\r') return " ";
      if (code == U'\uFFFD' || is_control(code)) return "";
      if (is_white_space(code)) return " ";
    }
    return spaces_chinese_ && is_chinese(code) ? ' ' + to_utf8(code) + ' ' : to_utf8(code);
  }

  bool cleans_;
  bool spaces_chinese_;
  bool lowers_;
  bool strips_accents_;
};

struct Precompiled {
  CharacterMap map;

  Normalized operator()(std::string_view text, size_t most_bytes) const {
    return {map.apply(text, most_bytes)};
  }
};

struct Strip {
  bool left;
  bool right;

  Normalized operator()(std::string_view text, size_t /*most_bytes*/) const {
    const std::string_view rest = left ? without_first_spaces(text) : text;
    return {std::string{right ? without_last_spaces(rest) : rest}, rest.size() == text.size()};
  }
};

struct Prepend {
  std::string start;

  Normalized operator()(std::string_view text, size_t /*most_bytes*/) const {
    if (text.empty()) return {};
    std::string result = start;
    result += text;
    return {std::move(result)};
  }
};

struct Replace {
  Pattern pattern;
  std::string content;

  Normalized operator()(std::string_view text, size_t most_bytes) const {
    // To the tokenizers package, a replacement comes from the last character of its match.
    const std::string_view first = pattern.match_at_start(text);
    return {pattern.replace(text, content, most_bytes),
            first.empty() || (!content.empty() && first_unit(first).size == first.size())};
  }
};

}  // namespace

Normalizer::Normalizer(const JsonInput& stage) {
  for (const JsonInput& step : steps_of(stage, "normalizers")) {
    const std::string& type = step["type"].text();
    if (type == "NFC") {
      steps_.emplace_back(nfc);
    } else if (type == "BertNormalizer") {
      steps_.emplace_back(BertNormalizer{step});
    } else if (type == "Precompiled") {
      steps_.emplace_back(Precompiled{CharacterMap{step["precompiled_charsmap"]}});
    } else if (type == "Strip") {
      steps_.emplace_back(Strip{step["strip_left"].flag(), step["strip_right"].flag()});
    } else if (type == "Prepend") {
      steps_.emplace_back(Prepend{short_text(step["prepend"])});
    } else if (type == "Replace") {
      steps_.emplace_back(Replace{Pattern::read(step["pattern"]), short_text(step["content"])});
    } else {
      step["type"].reject(
          "but only BertNormalizer, NFC, Precompiled, Prepend, Replace and Strip are supported");
    }
  }
}

Normalized Normalizer::apply(std::string_view text) const {
  Normalized result;
  for (const Step& step : steps_) {
    Normalized next = step(result.text ? *result.text : text, most_bytes_from(text.size()));
    if (next.text) result.text = std::move(next.text);
    result.keeps_start &= next.keeps_start;
  }
  return result;
}

}  // namespace hs
