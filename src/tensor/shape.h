#pragma once

#include <optional>
#include <string_view>

#include "halfstep/tensor.h"

namespace hs {

/// The number of elements. Throws for a negative size or an overflow.
int64_t count_elements(const Shape& shape);

/// `axis` of `shape`, counted from the front.
size_t resolve_axis(std::string_view who, const Shape& shape, int axis);

/// How many elements apart the neighbours along each axis are.
using Strides = std::vector<int64_t>;

Strides contiguous_strides(const Shape& shape);

/// By NumPy's rule: from the last axis back, sizes are equal or one of them is 1.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// Those of a tensor of `shape` that is broadcast to `rank` axes: 0 wherever it repeats.
Strides broadcast_strides(const Shape& shape, size_t rank);

}  // namespace hs
