#include "src/tokenizer/stages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/pattern.h"
#include "src/tokenizer/steps.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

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

NormalizerStep stripping(bool left, bool right) {
  return [=](std::string_view text, size_t /*most_bytes*/) -> Normalized {
    const std::string_view rest = left ? strip_left(text, is_white_space) : text;
    return {std::string{right ? strip_right(rest, is_white_space) : rest},
            rest.size() == text.size()};
  };
}

NormalizerStep prepending(const std::string& start) {
  return [=](std::string_view text, size_t /*most_bytes*/) {
    return text.empty() ? Normalized{} : Normalized{std::move(std::string{start}.append(text))};
  };
}

NormalizerStep replacing(const JsonInput& step) {
  return [pattern = Pattern::read(step["pattern"]), content = short_text(step["content"])](
             std::string_view text, size_t most_bytes) -> Normalized {
    std::string result;
    result.reserve(text.size());
    bool keeps_start = true;
    pattern.split(text, [&](std::string_view piece, bool matched) {
      result += matched ? content : piece;
      check_growth(result, most_bytes);
      // To the tokenizers package, a replacement comes from the last character of its match.
      const bool replaces_start = matched && !piece.empty() && piece.data() == text.data();
      if (replaces_start) keeps_start = !content.empty() && count_characters(piece) == 1;
    });
    return {std::move(result), keeps_start};
  };
}

Normalized nfc(std::string_view text, size_t /*most_bytes*/) {
  return {in_normal_form(text, NormalForm::nfc)};
}

NormalizerStep read_normalizer(const JsonInput& step) {
  const std::string& type = step["type"].text();
  if (type == "NFC") return nfc;
  if (type == "BertNormalizer") return BertNormalizer{step};
  if (type == "Precompiled") return character_map(step["precompiled_charsmap"]);
  if (type == "Strip") return stripping(step["strip_left"].flag(), step["strip_right"].flag());
  if (type == "Prepend") return prepending(short_text(step["prepend"]));
  if (type == "Replace") return replacing(step);
  step["type"].reject(
      "but only BertNormalizer, NFC, Precompiled, Prepend, Replace and Strip are supported");
}

}  // namespace

void check_growth(const std::string& result, size_t most_bytes) {
  if (result.size() <= most_bytes) return;
  throw PatternError{"the tokenizer's replacements make a text over " +
                     std::to_string(limits::kNormalizerGrowth) + " times as long, the limit"};
}

Normalizer::Normalizer(const JsonInput& stage) {
  for (const JsonInput& step : steps_of(stage, "normalizers"))
    steps_.push_back(read_normalizer(step));
}

Normalized Normalizer::apply(std::string_view text) const {
  const size_t most_bytes = limits::kNormalizerGrowth * text.size() + limits::kTokenBytes;
  Normalized result;
  for (const NormalizerStep& step : steps_) {
    Normalized next = step(result.text ? *result.text : text, most_bytes);
    if (next.text) result.text = std::move(next.text);
    result.keeps_start &= next.keeps_start;
  }
  return result;
}

}  // namespace hs
