#pragma once

#include <vector>

#include "halfstep/ops.h"

namespace hs {

/// All of a layer's adapters as one: together they add linear(inputs, weight) to its output.
struct LowRankFactors {
  Tensor inputs;  // [..., the sum of their ranks]
  Tensor weight;  // [out, the sum of their ranks]
};

LowRankFactors low_rank_factors(const Tensor& x, const Tensor& weight,
                                const std::vector<LoraAdapter>& adapters);

}  // namespace hs
