#pragma once

#include <locale>
#include <sstream>
#include <string>
#include <string_view>

#include "halfstep/dtype.h"
#include "halfstep/error.h"
#include "halfstep/tensor.h"

namespace hs {

inline std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << to_string(shape);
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

/// Throws InputError "who: parts...".
template <class... Parts>
[[noreturn]] void refuse(std::string_view who, const Parts&... parts) {
  throw InputError{concatenate(who, ": ", parts...)};
}

template <class... Parts>
void require(bool condition, std::string_view who, const Parts&... parts) {
  if (!condition) refuse(who, parts...);
}

/// `axis` of `shape`, counted from the front.
inline size_t resolve_axis(std::string_view who, const Shape& shape, int axis) {
  const auto rank = static_cast<int>(shape.size());
  require(axis >= -rank && axis < rank, who, "shape ", shape, " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace hs
