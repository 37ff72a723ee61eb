#include <cstring>

#include "src/formats/json_input.h"
#include "src/tokenizer/pattern.h"
#include "src/tokenizer/stages.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

std::string from_base64(const JsonInput& text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int held = 0;
  for (const char digit : text.text()) {
    if (digit == '=') break;
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) text.reject("but must be base64");
    bits = bits << 6 | value;
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes += static_cast<char>(bits >> held);
  }
  return bytes;
}

// The fields of a unit of the trie. A leaf has its top bit set, so its label matches no byte.
uint32_t label_of(uint32_t unit) { return unit & 0x800000FF; }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }
uint32_t value_of(uint32_t leaf) { return leaf & 0x7FFFFFFF; }

[[noreturn]] void refuse_as_damaged() {
  throw PatternError{"the tokenizer's precompiled_charsmap is damaged"};
}

/// A double-array trie in the format of Darts, whose leaves point into a pool of replacements.
class CharacterMap {
 public:
  explicit CharacterMap(const JsonInput& base64) {
    const std::string bytes = from_base64(base64);
    uint32_t trie_bytes = 0;
    if (bytes.size() < sizeof trie_bytes) refuse_as_damaged();
    std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
    const std::string_view rest = std::string_view{bytes}.substr(sizeof trie_bytes);
    if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > rest.size()) {
      refuse_as_damaged();
    }
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), rest.data(), trie_bytes);
    replacements_ = rest.substr(trie_bytes);
    if (Utf8Stream{}.add(replacements_) != replacements_) refuse_as_damaged();
  }

  Normalized operator()(std::string_view text, size_t most_bytes) const {
    constexpr size_t kLongestWhole = 5;  // a longer grapheme is mapped a character at a time
    std::string result;
    for_each_grapheme(text, [&](std::string_view rest) {
      const auto whole = rest.size() <= kLongestWhole ? replacement_of(rest) : std::nullopt;
      while (!rest.empty()) {
        const std::string_view part = whole ? rest : rest.substr(0, first_unit(rest).size);
        result += whole ? *whole : replacement_of(part).value_or(part);
        check_growth(result, most_bytes);
        rest.remove_prefix(part.size());
      }
    });
    return {std::move(result)};
  }

 private:
  uint32_t unit_at(size_t node) const {
    if (node >= units_.size()) refuse_as_damaged();
    return units_[node];
  }

  /// That of the shortest key that `text` starts with. It stands for all of the text.
  std::optional<std::string_view> replacement_of(std::string_view text) const {
    size_t node = offset_of(units_[0]);
    for (const char character : text) {
      const auto byte = static_cast<uint8_t>(character);
      const uint32_t unit = unit_at(node ^ byte);
      if (byte == 0 || label_of(unit) != byte) break;
      node ^= byte ^ offset_of(unit);
      if (!has_leaf(unit)) continue;
      const size_t begin = value_of(unit_at(node));
      if (begin >= replacements_.size() ||
          first_unit(std::string_view{replacements_}.substr(begin)).kind !=
              Utf8Unit::Kind::character) {
        refuse_as_damaged();
      }
      return &replacements_[begin];
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends in NUL
};

}  // namespace

NormalizerStep character_map(const JsonInput& base64) { return CharacterMap{base64}; }

}  // namespace hs
