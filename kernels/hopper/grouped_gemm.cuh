// The tile shapes that the kernel and its heuristics share.
#pragma once

#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels::hopper {

inline constexpr int kMostLayers = 20;

/// Two narrow blocks share a multiprocessor, so one multiplies while the other starts or writes.
using Narrow = Ring<128, 3, 1>;
/// A wide one reads half as much for each product, which counts where the sums are long.
using Wide = Ring<256, 4, 2>;

template <class Stages>
TileScheduler tiles_of(const LayerGradients& layer) {
  return {layer.product.shape, Stages::kClusterSize * kBlockRows, Stages::kColumns};
}

bool suit_wide_blocks(const GroupedGemm& args);
void run_grouped_gemm(const Cuda& cuda, const GroupedGemm& args);

}  // namespace hs::kernels::hopper
