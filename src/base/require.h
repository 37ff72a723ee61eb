// Errors and lines of the log, each made by writing its parts one after another.
#pragma once

#include <charconv>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/dtype.h"
#include "halfstep/error.h"
#include "halfstep/log.h"

namespace hs {

/// A shape, such as [32, 128].
inline std::ostream& operator<<(std::ostream& stream, const std::vector<int64_t>& sizes) {
  stream << '[';
  for (size_t i = 0; i < sizes.size(); ++i) stream << (i > 0 ? ", " : "") << sizes[i];
  return stream << ']';
}

inline std::ostream& operator<<(std::ostream& stream, DType dtype) {
  return stream << name_of(dtype);
}

template <class... Parts>
std::string concatenate(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

/// Nothing unless all of `text` is one number, whatever the locale.
template <class Number>
std::optional<Number> number_spelled(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  return stop == end && error == std::errc{} ? std::optional{number} : std::nullopt;
}

template <class... Parts>
InputError input_error(const Parts&... parts) {
  return InputError{concatenate(parts...)};
}

/// Throws InputError "who: parts...".
template <class... Parts>
[[noreturn]] void refuse(std::string_view who, const Parts&... parts) {
  throw input_error(who, ": ", parts...);
}

template <class... Parts>
void require(bool condition, std::string_view who, const Parts&... parts) {
  if (!condition) refuse(who, parts...);
}

/// These two do nothing if there is no `log`.
template <class... Parts>
void warn(const Logger& log, const Parts&... parts) {
  if (log) log(LogLevel::warning, concatenate(parts...));
}

template <class... Parts>
void inform(const Logger& log, const Parts&... parts) {
  if (log) log(LogLevel::info, concatenate(parts...));
}

}  // namespace hs
