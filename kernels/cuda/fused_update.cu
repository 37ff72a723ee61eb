// A block updates one chunk. Adam moves 26 bytes for each split master, and 12.5 with compact
// state.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/stored.cuh"
#include "kernels/fused_update.h"

namespace hs::kernels {

using namespace cuda;

/// Only the first half of each pack, so that a warp's access to fp32 has no gaps.
struct HalfPacks : WholePacks {};

template <>
__device__ inline RawPack cuda::fetch<HalfPacks>(Input from, int64_t index, int /*count*/) {
  if (from.dtype == DType::fp32) {
    const uint4 words = static_cast<const uint4*>(from.data)[index >> 2];
    return {{words.x, words.y, words.z, words.w}};
  }
  const uint2 words = static_cast<const uint2*>(from.data)[index >> 2];
  return {{words.x, words.y}};
}

template <>
__device__ inline void cuda::store_raw<HalfPacks>(Output to, int64_t index, int /*count*/,
                                                  const RawPack& raw) {
  const uint32_t* w = raw.words;
  if (to.dtype == DType::fp32) {
    static_cast<uint4*>(to.data)[index >> 2] = {w[0], w[1], w[2], w[3]};
  } else {
    static_cast<uint2*>(to.data)[index >> 2] = {w[0], w[1]};
  }
}

namespace {

constexpr int kThreads = 256;

/// One pack of a state, which is in fp32 if `Code` is void.
template <class Code>
struct StatePack {
  __device__ Pack load() const {
    if constexpr (std::is_void_v<Code>) {
      return cuda::load<HalfPacks>({state.values}, index, kPack / 2);
    } else {
      return CodedPack<Code>{state, index}.load();
    }
  }

  __device__ void store(const Pack& pack, [[maybe_unused]] Dither dither) const {
    if constexpr (std::is_void_v<Code>) {
      cuda::store<HalfPacks>({state.values}, index, kPack / 2, pack);
    } else {
      CodedPack<Code>{state, index}.store(pack, dither);
    }
  }

  Stored state;
  int64_t index;
};

template <class FirstCode, class SecondCode, class Arithmetic>
__device__ __forceinline__ void update_chunk(const Arithmetic& rule, const UpdateOperands& x,
                                             int64_t index) {
  using Access = std::conditional_t<std::is_void_v<FirstCode>, HalfPacks, WholePacks>;
  constexpr int kCount = std::is_void_v<FirstCode> ? kPack / 2 : kPack;
  const Chunk chunk = x.chunks.list[index];
  const OptimizerState optimizer = *x.optimizer;
  if (optimizer.skipped) return;
  const auto factors = rule.factors(x.parameters[chunk.parameter]);
  const UpdateDithers dithers{optimizer, chunk.begin};

#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x) * kCount; i < chunk.size; i += kThreads * kCount) {
    const int64_t at = chunk.begin + i;
    const StatePack<FirstCode> firsts{x.states[0], chunk.state_begin + i};
    const StatePack<SecondCode> seconds{x.states[1], chunk.state_begin + i};
    const RawPack raw_gradients = fetch<Access>(x.gradients, at, kCount);
    Pack m = Arithmetic::kStates > 0 ? firsts.load() : Pack{};
    Pack v = Arithmetic::kStates > 1 ? seconds.load() : Pack{};
    Pack w = load_master<Access>(x.weights, at, kCount);
    const Pack g = unpack(raw_gradients, x.gradients.dtype) * optimizer.gradient_factor;
#pragma unroll
    for (int j = 0; j < kCount; ++j) rule.update(factors, g[j], w[j], m[j], v[j]);
    store_master<Access>(x.weights, at, kCount, w, dithers.weights.from(i));
    store<Access>({x.shadows.data, x.shadows.dtype}, at, kCount, w);
    if (Arithmetic::kStates > 0) firsts.store(m, dithers.states[0].from(i));
    if (Arithmetic::kStates > 1) seconds.store(v, dithers.states[1].from(i));
  }
}

template <class Arithmetic, class FirstCode = void, class SecondCode = void>
__global__ void __launch_bounds__(kThreads)
    fused_update(Arithmetic rule, UpdateOperands first, UpdateOperands second) {
  await_earlier_kernels();
  if (blockIdx.x < second.chunks.count) {
    update_chunk<FirstCode, SecondCode>(rule, second, blockIdx.x);
  } else {
    update_chunk<FirstCode, SecondCode>(rule, first, blockIdx.x - second.chunks.count);
  }
}

}  // namespace

void run(const Cuda& cuda, const FusedUpdate& args) {
  const auto blocks = static_cast<unsigned>(args.first.chunks.count + args.second.chunks.count);
  if (blocks == 0) return;
  const bool is_compact = has_blocks(args.first.states[0].encoding);
  std::visit(
      [&]<class Arithmetic>(const Arithmetic& rule) {
        start(cuda, "update",
              is_compact ? fused_update<Arithmetic, FirstMomentCode, SecondMomentCode>
                         : fused_update<Arithmetic>,
              {blocks, kThreads}, rule, args.first, args.second);
      },
      args.arithmetic);
}

}  // namespace hs::kernels
