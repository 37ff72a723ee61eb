#pragma once

#include <optional>

#include "src/ops/product.h"

namespace hs {

/// A frozen parameter in FP8, both ways. It is rounded once, and again only if it is overwritten.
/// Nothing for any other weight, nor under `recompute`, where memory is short: those are rounded
/// for each product.
std::optional<Matrix> kept_in_fp8(const Tensor& weight);

}  // namespace hs
