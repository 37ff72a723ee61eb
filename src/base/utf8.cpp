#include "src/base/utf8.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <utility>

#include "src/base/require.h"

namespace hs {
namespace {

constexpr const char* kReplacement = "\xEF\xBF\xBD";

}  // namespace

Utf8Unit first_unit(std::string_view text) {
  using enum Utf8Unit::Kind;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  size_t size = 0;
  UChar32 code = 0;
  U8_NEXT(bytes, size, text.size(), code);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's macro
  if (code >= 0) return {character, size, static_cast<char32_t>(code)};
  return {size == text.size() && U8_IS_LEAD(bytes[0]) ? unfinished : invalid, size};
}

void refuse_as_not_utf8(size_t offset) {
  throw input_error("the text is not UTF-8 at byte ", offset);
}

std::string to_utf8(char32_t code) {
  std::array<uint8_t, U8_MAX_LENGTH> bytes{};
  size_t size = 0;
  U8_APPEND_UNSAFE(bytes, size, code);
  return {reinterpret_cast<const char*>(bytes.data()), size};
}

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

std::string_view last_character(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && !starts_character(text[begin])) --begin;
  return text.substr(begin);
}

std::string_view strip_left(std::string_view text, const CharacterSet& set) {
  while (!text.empty() && set(first_unit(text).code)) text.remove_prefix(first_unit(text).size);
  return text;
}

std::string_view strip_right(std::string_view text, const CharacterSet& set) {
  while (!text.empty() && set(first_unit(last_character(text)).code)) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view old, std::string_view with) {
  std::string replaced;
  for (size_t at = text.find(old); at != std::string_view::npos; at = text.find(old)) {
    replaced.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + old.size());
  }
  replaced += text;
  return replaced;
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  while (!text.empty()) {
    const auto [kind, size, code] = first_unit(text);
    if (kind == Utf8Unit::Kind::character && code >= ' ' && (code < 0x7F || code >= 0xA0)) {
      shown += text.substr(0, size);
    } else {
      for (const uint8_t byte : text.substr(0, size)) {
        shown += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
      }
    }
    text.remove_prefix(size);
  }
  return shown;
}

std::string on_one_line(std::string_view text) { return printable(replace_all(text, "\n", "\\n")); }

std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 80;
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

std::string Utf8Stream::add(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const Utf8Unit unit = first_unit(rest);
    if (unit.kind == Utf8Unit::Kind::unfinished) break;
    text += unit.kind == Utf8Unit::Kind::character ? rest.substr(0, unit.size) : kReplacement;
    rest.remove_prefix(unit.size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(held_, {}).empty() ? "" : kReplacement; }

bool is_identifier(std::string_view name) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  return !name.empty() && name.find_first_not_of(kAllowed) == std::string_view::npos;
}

}  // namespace hs
