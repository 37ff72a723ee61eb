// When weight gradients are gathered into one launch, and in which tiles. The rules go by the
// shapes and the number of multiprocessors.
#include <algorithm>

#include "kernels/hopper/grouped_gemm.cuh"

namespace hs::kernels {

using namespace hopper;

namespace {

// Past this, cuBLASLt beats narrow blocks.
constexpr double kMostNarrowFlops = 30e9;

/// The share of the GPU that these layers fill.
double waves(const Cuda& cuda, const GroupedGemm& args) {
  int blocks = 0;
  for (const LayerGradients& layer : args.layers) blocks += tiles_of<Narrow>(layer).count();
  return blocks / (2.0 * cuda.multiprocessors);
}

bool is_deep(const LayerGradients& layer) { return layer.product.shape.k > 1024; }

/// Whether wide blocks are at least nine tenths full.
bool suits_wide_blocks(const LayerGradients& layer) {
  const TileScheduler tiles = tiles_of<Wide>(layer);
  const int64_t covered = int64_t{tiles.count()} * tiles.size.row * tiles.size.column;
  return is_deep(layer) && 10 * int64_t{tiles.m} * tiles.n >= 9 * covered;
}

/// It leaves out layers so large that cuBLASLt is at its best on them.
Refusal refusal(const Cuda& cuda, const LayerGradients& args) {
  const Matmul& product = args.product;
  const bool takes = can_pipeline(product) && product.shape.transpose_a &&
                     !product.shape.transpose_b && product.c.dtype == DType::fp32 &&
                     (describe(product).flops < kMostNarrowFlops ||
                      (suits_wide_blocks(args) && waves(cuda, {{args}}) <= 1));
  return takes ? Refusal{} : "";
}

bool has_room(const Cuda& cuda, const GroupedGemm& args, const LayerGradients& next) {
  if (args.layers.empty()) return true;
  if (args.layers.size() >= kMostLayers || args.layers[0].product.a.dtype != next.product.a.dtype) {
    return false;
  }
  // A second wave of long blocks would run on a nearly empty GPU.
  return !is_deep(next) || waves(cuda, args) + waves(cuda, {{next}}) <= 1;
}

bool is_faster(const Cuda& cuda, const GroupedGemm& args) {
  // Both sides in microseconds. cuBLASLt's rate grows with the multiprocessors, since it splits the
  // sums among them. Ours takes as long as its longest sum, a stage at a time.
  constexpr double kLibraryLaunches = 7;
  constexpr double kFlopsOfAMultiprocessor = 4.17e6;
  constexpr double kSummedElements = 1.7e6;
  const bool has_a_multiprocessor_each = waves(cuda, args) <= 0.5 && !suit_wide_blocks(args);
  const double stage = has_a_multiprocessor_each ? 0.45 : 0.8;
  double library = 0;
  double longest = 0;
  for (const auto& [product, dbias] : args.layers) {
    const MatmulShape& s = product.shape;
    library += kLibraryLaunches +
               describe(product).flops / (kFlopsOfAMultiprocessor * cuda.multiprocessors);
    if (dbias.data) library += static_cast<double>(s.m * s.k) / kSummedElements;
    longest = std::max(longest, stage * static_cast<double>(ceil_div(s.k, kTile)));
  }
  return longest < library;
}

}  // namespace

bool hopper::suit_wide_blocks(const GroupedGemm& args) {
  return std::ranges::all_of(args.layers, suits_wide_blocks);
}

const GroupedGemmKernel hopper::kGroupedGemm{
    "gathered, on wgmma", Generation::hopper, refusal, has_room, is_faster, {run_grouped_gemm}};

}  // namespace hs::kernels
