#include "src/tensor/shape.h"

#include "src/base/require.h"

namespace hs {

std::string to_string(const Shape& shape) { return concatenate(shape); }

int64_t count_elements(const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(size >= 0, "Tensor", "shape ", shape, " has a negative size");
    require(size == 0 || count <= kMostElements / size, "Tensor", "shape ", shape, " is too large");
    count *= size;
  }
  return count;
}

size_t resolve_axis(std::string_view who, const Shape& shape, int axis) {
  const auto rank = static_cast<int>(shape.size());
  require(axis >= -rank && axis < rank, who, "shape ", shape, " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  if (count_elements(shape) == 0) return strides;  // the other sizes' product could overflow
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = shape[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) return std::nullopt;
  }
  return shape;
}

Strides broadcast_strides(const Shape& shape, size_t rank) {
  Strides strides = contiguous_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - shape.size(), 0);
  return strides;
}

}  // namespace hs
