// A block updates one chunk. Adam moves 26 bytes for each split master, and 12.5 with compact
// state.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/stored.cuh"
#include "kernels/fused_update.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;

/// One pack of a state, which is in fp32 if `Code` is void.
template <class Code>
struct StatePack {
  __device__ Pack load() const {
    if constexpr (std::is_void_v<Code>) {
      return cuda::load<WholePacksOf<DType::fp32>>({state.values}, index, kPack);
    } else {
      return CodedPack<Code>{state, index}.load();
    }
  }

  __device__ void store(const Pack& pack, [[maybe_unused]] Dither dither) const {
    if constexpr (std::is_void_v<Code>) {
      cuda::store<WholePacksOf<DType::fp32>>({state.values}, index, kPack, pack);
    } else {
      CodedPack<Code>{state, index}.store(pack, dither);
    }
  }

  Stored state;
  int64_t index;
};

template <class Arithmetic, class FirstCode = void, class SecondCode = void>
__global__ void __launch_bounds__(kThreads) fused_update(Arithmetic rule, UpdateOperands x) {
  await_earlier_kernels();
  const Chunk chunk = x.chunks.list[blockIdx.x];
  const OptimizerState optimizer = *x.optimizer;
  if (optimizer.skipped) return;
  const auto factors = rule.factors(x.parameters[chunk.parameter]);
  const UpdateDithers dithers{optimizer, chunk.begin};

  for (auto i = static_cast<int>(threadIdx.x) * kPack; i < chunk.size; i += kThreads * kPack) {
    const int64_t at = chunk.begin + i;
    const StatePack<FirstCode> firsts{x.states[0], chunk.state_begin + i};
    const StatePack<SecondCode> seconds{x.states[1], chunk.state_begin + i};
    const RawPack raw_gradients = fetch<WholePacks>(x.gradients, at, kPack);
    Pack m = Arithmetic::kStates > 0 ? firsts.load() : Pack{};
    Pack v = Arithmetic::kStates > 1 ? seconds.load() : Pack{};
    Pack w = load_master<WholePacks>(x.weights, at, kPack);
    const Pack g = unpack(raw_gradients, x.gradients.dtype) * optimizer.gradient_factor;
#pragma unroll
    for (int j = 0; j < kPack; ++j) rule.update(factors, g[j], w[j], m[j], v[j]);
    store_master<WholePacks>(x.weights, at, kPack, w, dithers.weights.from(i));
    store<WholePacks>({x.shadows.data, x.shadows.dtype}, at, kPack, w);
    if (Arithmetic::kStates > 0) firsts.store(m, dithers.states[0].from(i));
    if (Arithmetic::kStates > 1) seconds.store(v, dithers.states[1].from(i));
  }
}

}  // namespace

void run(const Cuda& cuda, const FusedUpdate& args) {
  const auto blocks = static_cast<unsigned>(args.operands.chunks.count);
  if (blocks == 0) return;
  const bool is_compact = has_blocks(args.operands.states[0].encoding);
  std::visit(
      [&]<class Arithmetic>(const Arithmetic& rule) {
        start(cuda, "update",
              is_compact ? fused_update<Arithmetic, FirstMomentCode, SecondMomentCode>
                         : fused_update<Arithmetic>,
              {blocks, kThreads}, rule, args.operands);
      },
      args.arithmetic);
}

}  // namespace hs::kernels
