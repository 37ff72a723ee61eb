#include "kernels/cuda/attention_mma.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace mma;

namespace {

/// Multiplies `mixed` by `kept` over the weights' sums, and writes the sums' logarithms.
template <int Width>
__device__ void normalize(const QueryTile& own, const RunningSoftmax<true>& softmax, float kept,
                          Fragment<Width>& mixed, float* log_sum_exp) {
  float factor[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    float sum = sum_of_row(softmax.sum[side]);
    if (sum == 0) sum = INFINITY;  // it saw no key
    factor[side] = kept * fast_reciprocal(sum);
    if (threadIdx.x % 4 == 0 && own.query(side) < own.p.queries) {
      log_sum_exp[own.index(side)] = softmax.shift[side] + __logf(sum);
    }
  }
#pragma unroll
  for (int i = 0; i < mixed.kSize; ++i) mixed[i] *= factor[mixed.side(i)];
}

template <class T>
__global__ void __launch_bounds__(kWarpgroup, T::kQueryBlocks)
    attend(const __grid_constant__ AttentionForward args, BlockOrder order) {
  constexpr int kKeys = T::kForwardRows;
  await_earlier_kernels();
  const AttentionProblem& p = args.problem;
  const QueryTile own{p, args.mask, order.place()};
  const HeadDropout dropout{p, args.key, own.head};
  const auto queries = own.load<T::kWidth>(args.x.q, Part::queries);
  RunningSoftmax<true> softmax;
  Fragment<T::kWidth> mixed{};

  own.stream_keys<kKeys, T::kWidth>(args.x, [&](const auto& stage, int first_key) {
    Fragment<kKeys> scores = dot_rows<T::kType>(queries, stage.keys);
    mask_tile<false>(own.mask, own.first, first_key, p.scale, scores);
    softmax.advance(kLog2E, scores, mixed);
    dropout.for_each<false, kKeys>(
        own.first, first_key, [&](int i, bool is_kept) { scores[i] = is_kept ? scores[i] : 0; });
    add_product<T::kType>(mixed, scores, stage.values);
  });

  normalize(own, softmax, dropout.factor(), mixed, args.log_sum_exp);
  HeadOutput{args.y, p, Part::mixed, own.head}.store<T::kType>(own.first, mixed);
}

}  // namespace

void mma::start_forward(const Cuda& cuda, const AttentionForward& args) {
  const BlockOrder order{args.problem, Part::queries};
  specialize(args.problem, [&]<class T>(T /*traits*/) {
    start(cuda, "attention", attend<T>, order.grid(), args, order);
  });
}

}  // namespace hs::kernels
