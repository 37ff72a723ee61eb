// Small pieces of messages, and what makes a typed name comparable.
#pragma once

#include <algorithm>
#include <iomanip>

#include "kernels/kernel.h"
#include "src/base/require.h"

namespace hs {

/// Past `most` items, it says how many more there are.
template <class Items>
std::string listed(const Items& items, std::string_view separator = ", ", size_t most = SIZE_MAX) {
  std::string text;
  size_t shown = 0;
  for (const auto& item : items) {
    if (shown == most) return concatenate(text, " and ", items.size() - most, " more");
    text += concatenate(shown++ > 0 ? separator : "", item);
  }
  return text;
}

/// Such as "1 file" or "2 files".
inline std::string quantity(int64_t count, std::string_view noun) {
  return concatenate(count, ' ', noun, count == 1 ? "" : "s");
}

/// Such as "12 MiB", rounded up.
inline std::string mebibytes(int64_t bytes) {
  return concatenate(kernels::ceil_div(bytes, 1 << 20), " MiB");
}

inline std::string hex_digest(uint64_t hash) {
  return concatenate(std::hex, std::setfill('0'), std::setw(16), hash);
}

inline constexpr std::string_view kSpaces = " \t\n\v\f\r";

inline std::string_view trimmed(std::string_view text, std::string_view padding = kSpaces) {
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

inline bool is_blank(std::string_view text) { return trimmed(text).empty(); }

/// These two change only ASCII letters, whatever the locale.
inline char ascii_lower(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

inline std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), ascii_lower);
  return text;
}

}  // namespace hs
