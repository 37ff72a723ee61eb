#include "src/base/utf8.h"

#include <utility>

#include "halfstep/error.h"

namespace hs {
namespace {

constexpr const char* kReplacement = "\xEF\xBF\xBD";

/// The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
std::pair<uint8_t, uint8_t> range_after(uint8_t lead) {
  switch (lead) {
    case 0xE0: return {0xA0, 0xBF};
    case 0xED: return {0x80, 0x9F};
    case 0xF0: return {0x90, 0xBF};
    case 0xF4: return {0x80, 0x8F};
    default: return {0x80, 0xBF};
  }
}

}  // namespace

Utf8Unit first_unit(std::string_view text) {
  using enum Utf8Unit::Kind;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {character, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {invalid, 1};
  const size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {unfinished, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    const auto [least, most] = range_after(i == 1 ? lead : 0);
    if (byte < least || byte > most) return {invalid, i};
    code = code << 6 | (byte & 0x3FU);
  }
  return {character, size, code};
}

void refuse_as_not_utf8(size_t offset) {
  throw InputError{"the text is not UTF-8 at byte " + std::to_string(offset)};
}

std::string to_utf8(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  std::string bytes(code < 0x800 ? 2 : (code < 0x10000 ? 3 : 4), '\0');
  for (size_t i = bytes.size() - 1; i > 0; --i, code >>= 6) {
    bytes[i] = static_cast<char>(0x80 | (code & 0x3F));
  }
  bytes[0] = static_cast<char>(0xFF00U >> bytes.size() | code);
  return bytes;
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
