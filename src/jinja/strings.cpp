#include "src/jinja/strings.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <cstring>

#include "src/base/utf8.h"
#include "src/jinja/fault.h"

namespace hs::jinja {
namespace {

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// Removes the characters at the start of `text` that are in `set`, or are not, and returns them.
std::string_view take_run(std::string_view& text, const CharacterSet& set, bool in_set) {
  size_t size = 0;
  while (size < text.size()) {
    const Utf8Unit unit = first_unit(text.substr(size));
    if (set(unit.code) != in_set) break;
    size += unit.size;
  }
  const std::string_view run = text.substr(0, size);
  text.remove_prefix(size);
  return run;
}

bool ends_line(char32_t code) {
  return std::u32string_view{U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029"}.find(code) != kNowhere;
}

bool has_case(char32_t code) {
  return u_hasBinaryProperty(static_cast<UChar32>(code), UCHAR_CASED);
}

bool parts_words(char32_t code) {
  return is_space(code) || std::u32string_view{U"-({[<"}.find(code) != kNowhere;
}

template <class Map>
std::string map_case(const Map& map) {
  std::string mapped;
  icu::StringByteSink<std::string> sink{&mapped};
  UErrorCode status = U_ZERO_ERROR;
  map(sink, status);
  if (U_FAILURE(status)) fail("the letter case cannot be changed: ", u_errorName(status));
  return mapped;
}

}  // namespace

bool is_space(char32_t code) { return u_isspace(static_cast<UChar32>(code)); }

bool is_printable(char32_t code) {
  return code == ' ' ||
         (U_GET_GC_MASK(static_cast<UChar32>(code)) & (U_GC_C_MASK | U_GC_Z_MASK)) == 0;
}

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

size_t find_text(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (text.empty()) return kNowhere;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : kNowhere;
}

std::string_view strip_left(std::string_view text, const CharacterSet& set) {
  take_run(text, set, true);
  return text;
}

std::string_view strip_right(std::string_view text, const CharacterSet& set) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && !starts_character(text[last])) --last;
    if (!set(first_unit(text.substr(last)).code)) break;
    text = text.substr(0, last);
  }
  return text;
}

void split(std::string_view text, std::string_view separator, int64_t most, const TakeText& take) {
  for (int64_t cuts = 0; cuts != most; ++cuts) {
    const size_t at = find_text(text, separator);
    if (at == kNowhere) break;
    take(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  take(text);
}

void split_at_spaces(std::string_view text, int64_t most, const TakeText& take) {
  text = strip_left(text);
  for (int64_t cuts = 0; cuts != most && !text.empty(); ++cuts) {
    take(take_run(text, is_space, false));
    text = strip_left(text);
  }
  if (!text.empty()) take(text);
}

void split_lines(std::string_view text, const TakeText& take) {
  while (!text.empty()) {
    take(take_run(text, ends_line, false));
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : first_unit(text).size);
  }
}

std::string replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t most) {
  if (old.empty()) unsupported("replacing the empty string");
  std::string replaced;
  std::string_view between;
  split(text, old, most, [&](std::string_view part) {
    append(replaced, between);
    append(replaced, part);
    between = with;
  });
  return replaced;
}

std::string upper(std::string_view text) {
  return map_case([&](icu::ByteSink& sink, UErrorCode& status) {
    icu::CaseMap::utf8ToUpper("", 0, text, sink, nullptr, status);
  });
}

std::string lower(std::string_view text) {
  return map_case([&](icu::ByteSink& sink, UErrorCode& status) {
    icu::CaseMap::utf8ToLower("", 0, text, sink, nullptr, status);
  });
}

std::string capitalize(std::string_view text) {
  return map_case([&](icu::ByteSink& sink, UErrorCode& status) {
    icu::CaseMap::utf8ToTitle("", U_TITLECASE_WHOLE_STRING | U_TITLECASE_NO_BREAK_ADJUSTMENT,
                              nullptr, text, sink, nullptr, status);
  });
}

std::string title(std::string_view text) {
  std::string titled;
  while (!text.empty()) {
    titled += take_run(text, has_case, false);
    titled += capitalize(take_run(text, has_case, true));
  }
  return titled;
}

std::string title_words(std::string_view text) {
  std::string titled;
  while (!text.empty()) {
    titled += take_run(text, parts_words, true);
    const std::string_view word = take_run(text, parts_words, false);
    if (word.empty()) break;
    const size_t first = first_unit(word).size;
    titled += upper(word.substr(0, first));
    titled += lower(word.substr(first));
  }
  return titled;
}

}  // namespace hs::jinja
