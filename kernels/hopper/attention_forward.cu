#include "kernels/hopper/attention_forward.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

struct Problem {
  AttentionInputs x;
  BlockOrder order;
  HeadsOutput y;
  float* log_sum_exp;
};

template <class T>
__global__ void __launch_bounds__(kForwardTuning<T>.threads(), kForwardTuning<T>.blocks)
    attend(const __grid_constant__ Problem p) {
  constexpr Tuning kTuning = kForwardTuning<T>;
  using OwnTile = QueryTile<T, kTuning.warpgroups>;
  auto& shared = shared_as<ForwardTiles<T>>();
  const auto own = open_tile<OwnTile>(p.x, shared.ring, kTuning, p.order);
  auto& queries = shared.queries[own.warpgroup];
  if (leads_warpgroup()) {
    shared.ring.owned.arrive_and_expect(sizeof queries);
    load_head(queries, shared.ring.owned, p.x.q, own.batch, own.head, own.tile);
  }
  const auto keys = stream_keys(p.x, own, shared.ring, kTuning);
  const uint64_t head_key = T::kDropout ? random_bits(own.h.key->key, own.index) : 0;

  shared.ring.owned.wait(0);
  ForwardWork<T, OwnTile> work{own, queries, head_key};
  keys.for_each(own.steps,
                [&](const KeysAndValues<T>& stage, int step) { work.meet(stage, step); });
  work.normalize();
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (threadIdx.x % 4 != 0 || own.query(side) >= own.h.queries) continue;
    p.log_sum_exp[int64_t{own.index} * own.h.queries + own.query(side)] = work.log_sum_exp(side);
  }
  p.y.store<T::kType>(work.mixed, queries[0], own.batch, own.head, own.tile);
}

}  // namespace

void hopper::start_attention_forward(const Cuda& cuda, const AttentionForward& pass) {
  const AttentionProblem& p = pass.problem;
  specialize(p, [&]<class T>(T /*traits*/) {
    constexpr Tuning kTuning = kForwardTuning<T>;
    const Problem problem{AttentionInputs{pass},
                          order_of_queries(cuda, p, kTuning),
                          {p, Part::mixed, pass.y},
                          pass.log_sum_exp};
    start(cuda, "attention", attend<T>,
          {problem.order.blocks(), kTuning.threads(), sizeof(ForwardTiles<T>)}, problem);
  });
}

}  // namespace hs::kernels
