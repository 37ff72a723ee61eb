#include "src/tokenizer/stages.h"

#include <array>
#include <charconv>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/steps.h"

namespace hs {
namespace {

std::string from_fallback(const std::string& token, bool /*is_first*/) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return token;
  uint8_t byte = 0;
  const char* digits = token.data() + 3;
  if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return token;
  return {static_cast<char>(byte)};
}

std::function<std::string(const std::string&, bool is_first)> token_step(const JsonInput& step) {
  const std::string& type = step["type"].text();
  if (type == "ByteFallback") return from_fallback;
  if (type == "Replace") {
    if (step["pattern"]["Regex"]) step["pattern"]["Regex"].reject("but only a String is supported");
    const std::string& content = step["content"].text();
    const std::string& text = step["pattern"]["String"].text();
    if (text.empty() || content.size() > text.size()) {
      step["content"].reject("but must be no longer than a pattern that is not empty");
    }
    return [=](const std::string& token, bool) { return replace_all(token, text, content); };
  }
  if (type == "Metaspace") {
    const std::string& mark = one_character(step["replacement"]);
    const bool prepends = prepend_scheme(step) != "never";
    return [=](const std::string& token, bool is_first) {
      return replace_all(token, mark, is_first && prepends ? "" : " ");
    };
  }
  if (type != "WordPiece") {
    step["type"].reject(
        "but only ByteFallback, Fuse, Metaspace, Replace, Strip and WordPiece are supported");
  }
  const std::string& mark = step["prefix"].text();
  const bool cleans_up = step["cleanup"].flag(true);
  // A token continues a word if it starts with the mark, and else follows a space.
  return [=](std::string token, bool is_first) {
    if (!is_first) token = token.starts_with(mark) ? token.substr(mark.size()) : ' ' + token;
    return cleans_up ? replace_all(cleaned_up(std::move(token)), " do not", " don't") : token;
  };
}

}  // namespace

std::string cleaned_up(std::string text) {
  for (const char* spaced : {" .", " ?", " !", " ,"}) text = replace_all(text, spaced, spaced + 1);
  text = replace_all(text, " ' ", "'");
  for (const char* spaced : {" n't", " 'm", " 's", " 've", " 're"}) {
    text = replace_all(text, spaced, spaced + 1);
  }
  return text;
}

std::string spelling_of_bytes(std::string_view bytes) {
  static const auto by_byte = [] {
    std::array<std::string, 256> spellings;
    for (int byte = 0; byte < 256; ++byte) spellings[byte] = to_utf8(spelling_of(byte));
    return spellings;
  }();
  std::string spelling;
  for (const char byte : bytes) spelling += by_byte[static_cast<uint8_t>(byte)];
  return spelling;
}

std::string fallback_spelling_of(int byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte / 16], kDigits[byte % 16], '>'};
}

std::string bytes_spelled(const std::string& token) {
  static constexpr auto kBytes = [] {
    std::array<int16_t, spelling_of(0xAD) + 1> bytes{};
    bytes.fill(-1);
    for (int16_t byte = 0; byte < 256; ++byte) bytes[spelling_of(byte)] = byte;
    return bytes;
  }();
  std::string bytes;
  bool spelled = true;
  for_each_character(token, [&](char32_t code, size_t /*offset*/) {
    spelled &= code < kBytes.size() && kBytes[code] >= 0;
    if (spelled) bytes += static_cast<char>(kBytes[code]);
  });
  return spelled ? bytes : token;
}

TokenDecoder::TokenDecoder(const JsonInput& stage) {
  for (const JsonInput& step : steps_of(stage, "decoders")) read_step(step);
}

// Tokens are printed as they are generated, so no step may depend on the tokens that follow.
void TokenDecoder::read_step(const JsonInput& step) {
  const std::string& type = step["type"].text();
  if (type == "Fuse") {
    fused_ = true;
  } else if (type == "Strip") {
    if (!fused_ || !stripped_.empty()) step["type"].reject("which is supported once, after Fuse");
    if (step["stop"].integer() != 0) step["stop"].reject("but only 0 is supported");
    stripped_ = one_character(step["content"]);
    most_stripped_ = step["start"].integer();
  } else if (fused_) {
    step["type"].reject("but only Strip is supported after Fuse");
  } else {
    steps_.push_back(token_step(step));
  }
}

std::string TokenDecoder::decode(std::string token, bool is_first) const {
  for (const auto& step : steps_) token = step(token, is_first);
  return token;
}

void TokenDecoder::strip_start(std::string& text) const {
  std::string_view rest = text;
  for (int64_t i = 0; i < most_stripped_ && rest.starts_with(stripped_); ++i) {
    rest.remove_prefix(stripped_.size());
  }
  text.erase(0, text.size() - rest.size());
}

}  // namespace hs
