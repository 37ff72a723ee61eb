// A linear layer with adapters and no epilogue. cuBLASLt would need their product in memory first.
//
// With no epilogue to hide, two warpgroups share a tile of 128 x 256. Each product then reads a
// third less from the L2 cache than in a ping-pong, which it takes to keep up with cuBLASLt on long
// sums.
#include "kernels/hopper/epilogue.cuh"

namespace hs::kernels::hopper {
namespace {

constexpr int kColumns = 2 * kBlockColumns;
constexpr int kThreads = (kConsumerWarpgroups + 1) * kWarpgroup;

struct Shared {
  using Stages = Ring<kColumns, 4, kPingPongCluster>;

  Stages ring;
  Tile scratch[kConsumerWarpgroups];
  Stages::Barriers barriers;
};

template <auto Type>
__device__ void store(const Fragment<kColumns>& sums, const AdaptedLinear& args, OutputTile tile) {
#pragma unroll
  for (int first = 0; first < sums.kSize; first += Accumulator::kSize) {
    Accumulator half;
#pragma unroll
    for (int i = 0; i < half.kSize; ++i) half[i] = sums[first + i];
    Epilogue<Scale<Type>, Bias<kHalfOf<Type>>, Store<kHalfOf<Type>>>{{}, {args, tile}, {}}.apply(
        half, args, tile);
    tile.corner.column += kBlockColumns;
  }
}

template <auto Type, Pass Which>
__global__ void __launch_bounds__(kThreads, 1)
    adapted_linear(const __grid_constant__ Mainloop p, const __grid_constant__ AdaptedLinear args) {
  auto& shared = shared_as<Shared>();
  Pipeline<Shared::Stages, Major::k> pipeline{p.factors, shared.ring, shared.barriers,
                                              kConsumerWarpgroups};
  const int group = own_warpgroup();
  if (group == kConsumerWarpgroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    produce<Type, Which>(pipeline, p, p.update_depth);
    return;
  }
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  for (int index = own_cluster(); index < p.tiles.count(); index += clusters()) {
    OutputTile tile = output_tile(p, index, group, shared.scratch[group]);
    tile.scale = scale_of<Type>(p);
    Fragment<kColumns> sums{};
    run_mainloop<Type, Which>(sums, pipeline, tile, p.update_depth, group, [] {});
    store<Type>(sums, args, tile);
  }
}

TileScheduler tiles_of(const Matmul& product) {
  return {in_halves(product).shape, kPingPongCluster * kBlockRows, kColumns};
}

/// cuBLASLt has tiles of many sizes, so ours must fill the GPU nearly as well.
bool is_faster(const Cuda& cuda, const Matmul& product) {
  // What the pass over the result costs it, as further terms of each sum.
  constexpr double kSavedTerms = 500;
  constexpr double kIdleInEither = 0.04;
  const MatmulShape& s = product.shape;
  const TileScheduler tiles = tiles_of(product);
  const int64_t places = round_up(tiles.count(), cuda.multiprocessors / kPingPongCluster);
  const double idle = static_cast<double>(places * tiles.size.row * tiles.size.column) /
                          static_cast<double>(s.m * s.n) -
                      1;
  return (idle - kIdleInEither) * static_cast<double>(s.k) < kSavedTerms;
}

Refusal refusal(const Cuda& cuda, const AdaptedLinear& args) {
  const AdaptedMatmul& product = args.product;
  const bool only_stores = !product.c.accumulate && product.c.dtype == product.a.dtype;
  const bool needs_fp32_sums = product.is_fp8() && product.shape.k > kLongestFastSum;
  if (!only_stores || needs_fp32_sums || ping_pong_refusal(product)) return "";
  return is_faster(cuda, product) ? Refusal{} : "";
}

template <Pass Which>
auto kernel_for(const Matmul& product) {
  return for_type_of<Which>(product, [&]<auto Type>() { return adapted_linear<Type, Which>; });
}

void run(const Cuda& cuda, const AdaptedLinear& args) {
  using enum Pass;
  Mainloop mainloop{args.product, args.pass};
  mainloop.tiles = tiles_of(args.product);
  cuda::start(
      cuda, "adapted linear",
      args.pass == forward ? kernel_for<forward>(args.product) : kernel_for<backward>(args.product),
      persistent_grid(cuda, mainloop, kThreads, sizeof(Shared)), mainloop, args);
}

}  // namespace

const Kernel<AdaptedLinear> kAdaptedLinear{"wgmma", Generation::hopper, refusal, {run}};

}  // namespace hs::kernels::hopper
