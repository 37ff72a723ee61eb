#include "src/jinja/strings.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/uchar.h>

#include <cstring>
#include <utility>

#include "src/base/utf8.h"
#include "src/jinja/fault.h"

namespace hs::jinja {
namespace {

/// Removes the characters at the start of `text` that are in `set`, and returns them.
std::string_view take_run(std::string_view& text, const CharacterSet& set) {
  const std::string_view whole = std::exchange(text, strip_left(text, set));
  return whole.substr(0, whole.size() - text.size());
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

size_t find_text(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (text.empty()) return kNowhere;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : kNowhere;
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
  text = strip_left(text, is_space);
  for (int64_t cuts = 0; cuts != most && !text.empty(); ++cuts) {
    take(take_run(text, std::not_fn(is_space)));
    text = strip_left(text, is_space);
  }
  if (!text.empty()) take(text);
}

void split_lines(std::string_view text, const TakeText& take) {
  while (!text.empty()) {
    take(take_run(text, std::not_fn(ends_line)));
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
    titled += take_run(text, std::not_fn(has_case));
    titled += capitalize(take_run(text, has_case));
  }
  return titled;
}

std::string title_words(std::string_view text) {
  std::string titled;
  while (!text.empty()) {
    titled += take_run(text, parts_words);
    const std::string_view word = take_run(text, std::not_fn(parts_words));
    if (word.empty()) break;
    const size_t first = first_unit(word).size;
    titled += upper(word.substr(0, first));
    titled += lower(word.substr(first));
  }
  return titled;
}

}  // namespace hs::jinja
