#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace hs {

/// What a text starts with: a character, or bytes that Unicode would replace with one U+FFFD.
struct Utf8Unit {
  enum class Kind : uint8_t { character, invalid, unfinished };

  Kind kind;
  size_t size;
  char32_t code = 0;
};

/// `text` is not empty.
Utf8Unit first_unit(std::string_view text);

[[noreturn]] void refuse_as_not_utf8(size_t offset);

/// Calls `visit(code, offset)` for each character. Throws InputError where `text` is not UTF-8.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (size_t offset = 0; offset < text.size();) {
    const auto byte = static_cast<uint8_t>(text[offset]);
    const Utf8Unit unit = byte < 0x80 ? Utf8Unit{Utf8Unit::Kind::character, 1, byte}
                                      : first_unit(text.substr(offset));
    if (unit.kind != Utf8Unit::Kind::character) refuse_as_not_utf8(offset);
    visit(unit.code, offset);
    offset += unit.size;
  }
}

std::string to_utf8(char32_t code);

inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }
int64_t count_characters(std::string_view text);

/// What a text that is not empty ends with.
std::string_view last_character(std::string_view text);

using CharacterSet = std::function<bool(char32_t)>;

std::string_view strip_left(std::string_view text, const CharacterSet& set);
std::string_view strip_right(std::string_view text, const CharacterSet& set);

/// `old` is not empty.
std::string replace_all(std::string_view text, std::string_view old, std::string_view with);

/// One line that a terminal only shows: control characters and bytes that are not UTF-8 become
/// \xNN.
std::string printable(std::string_view text);

/// `printable`, but with line breaks as \n, which is easier to read in running text.
std::string on_one_line(std::string_view text);

/// No more of it than a message should quote.
std::string shortened(const std::string& text);

/// Makes valid UTF-8 of bytes that come in pieces.
class Utf8Stream {
 public:
  /// Holds back an unfinished character, and replaces what is invalid.
  std::string add(std::string_view bytes);
  /// Replaces what is still held back.
  std::string finish();

 private:
  std::string held_;
};

/// Whether `name` is of ASCII letters, digits and underscores, and has at least one.
bool is_identifier(std::string_view name);

}  // namespace hs
