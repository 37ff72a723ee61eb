// The keys' kernel of attention's backward pass, in which rows are keys and columns are queries.
#include "kernels/hopper/attention_backward.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

/// Fewer steps than these do not pay for writing a split's sums and reading them again.
constexpr int kFewestSteps = 8;

/// The kept gradients grow as the square of the length, and past this they save little time.
constexpr int kLongestKept = 2048;

struct Split {
  int index;
  int count;
};

template <class T>
struct Shared {
  static constexpr int kStages = kKeyTuning<T>.stages;

  KeysAndValues<T> owned;
  Tile outgoing;  // the kept scores' gradients, and at the end the values'
  StageRing<QueriesAndDy<T>, kStages> ring;
  QueryTotals totals[kStages];
  // For after the main loop, which has no registers to spare.
  Split split;
  HeadTile at;
};

/// The tile of keys that a block owns. It meets one tile of queries after another, each in all the
/// heads of its group, or one split of those steps.
template <class T>
struct KeyTile {
  static constexpr bool kMasked = T::kMasked;

  __device__ KeyTile(const AttentionInputs& inputs, const BlockOrder& order, const KeySplits& plan)
      : KeyTile(inputs, order.place(), plan) {}

  __device__ KeyTile(const AttentionInputs& inputs, BlockOrder::Place place, const KeySplits& plan)
      : x(inputs),
        h(x.heads),
        batch(place.head / h.kv_heads),
        kv_head(place.head % h.kv_heads),
        tile(place.rank / plan.splits),
        any_head(x.problem, x.mask, batch * h.heads) {
    const TokenRange queries = seeing_queries();
    const int all_steps = queries.tiles() * h.group;
    split = {place.rank % plan.splits, max(1, min(int{plan.splits}, all_steps / kFewestSteps))};
    const int share = split.count == 1 ? all_steps : (all_steps + split.count - 1) / split.count;
    first_step = (all_steps > 0 ? queries.first_tile() * h.group : 0) + split.index * share;
    steps = max(0, min(share, all_steps - split.index * share));
  }

  __device__ TokenRange seeing_queries() const {
    const TokenRange own{tile * kTile, min((tile + 1) * kTile, any_head.keys())};
    const TokenRange queries{any_head.first_query(own.first), any_head.queries_end(own.end)};
    if (!any_head.has_documents()) return queries;
    return within_documents(any_head.key_documents(), own, any_head.query_documents(), queries);
  }

  __device__ int query_tile(int step) const { return (first_step + step) / h.group; }
  __device__ int head(int step) const { return kv_head * h.group + (first_step + step) % h.group; }
  /// Of the query head, through the whole batch.
  __device__ int index(int step) const { return batch * h.heads + head(step); }

  /// As QueryTile's.
  __device__ void mask(int step, Scores& scores) const {
    if constexpr (T::kBiased) {
      mask_tile<true>({x.problem, x.mask, static_cast<uint32_t>(index(step))},
                      query_tile(step) * kTile, tile * kTile, h.scale, scores);
    } else if constexpr (kMasked) {
      HiddenScores<true, kTile>{any_head, query_tile(step) * kTile, tile * kTile}.apply(scores);
    } else if (h.causal && first_step + step < (tile + 1) * h.group) {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        if (Scores::row(Scores::side(i)) > Scores::column(i)) scores[i] = -INFINITY;
      }
    }
  }

  const AttentionInputs& x;
  const Heads& h;
  int batch;
  int kv_head;
  int tile;
  HeadMask<kMasked> any_head;  // heads differ only in their bias
  Split split;
  int first_step;  // counted from the first tile of queries
  int steps;
};

/// The gradients that a warpgroup sums.
enum class Share : uint8_t { both, of_keys, of_values };

/// A warpgroup's sums, and its step.
template <class T, Share Own>
struct Work {
  static constexpr bool kOfKeys = Own != Share::of_values;
  static constexpr bool kOfValues = Own != Share::of_keys;
  static constexpr int kSums = Own == Share::both ? 2 : 1;

  __device__ T::Sums& dkeys() { return sums[0]; }
  __device__ T::Sums& dvalues() { return sums[kSums - 1]; }

  __device__ void meet(const QueriesAndDy<T>& stage, int step) {
    kOfKeys ? wgmma_fence(scores, dweights) : wgmma_fence(scores);
    dot_rows<T::kType>(scores, shared.owned.keys, stage.queries);
    if constexpr (kOfKeys) dot_rows<T::kType>(dweights, shared.owned.values, stage.dy);
    wgmma_commit();
    kOfKeys ? wgmma_wait(scores, dweights) : wgmma_wait(scores);

    weigh(step);

    Halves weights = narrow<T::kType>(scores);
    Halves dscores = narrow<T::kType>(dweights);
    const bool keeps = kMayKeepScores<T> && p.kept_dscores;
    if (keeps) stage_out(dscores);
    if constexpr (kOfValues) pin(weights);
    if constexpr (kOfKeys) pin(dscores);
    wgmma_fence(dkeys(), dvalues());
    if constexpr (kOfValues) add_product<T::kType>(dvalues(), weights, stage.dy);
    if constexpr (kOfKeys) add_product<T::kType>(dkeys(), dscores, stage.queries);
    wgmma_commit();
    if (keeps) keep(step);
    wgmma_wait(dkeys(), dvalues());
  }

  __device__ void store() {
    if constexpr (kMayKeepScores<T>) await_streams_out();
    if (shared.split.count > 1 && !merge_splits(p.key_splits)) return;
    const HeadTile at = shared.at;
    if constexpr (kOfValues) {
      scale(dvalues(), own.h.kept);
      p.dv.store<T::kType>(dvalues(), shared.outgoing, at.batch, at.head, at.tile);
    }
    if constexpr (kOfKeys) p.dk.store<T::kType>(dkeys(), at, shared.owned.values);
  }

  /// They leave from shared memory, while the products run.
  __device__ void stage_out(const Halves& dscores) {
    await_streams_out();
    __syncwarp();
    store_halves(dscores, shared.outgoing, fresh_thread_index());
  }

  /// Each warp sends its own rows.
  __device__ void keep(int step) const {
    fence_async_proxy();
    __syncwarp();
    const int row = uniform(static_cast<int>(fresh_thread_index()) / kWarp * kWarpRows);
    if (!elect_one()) return;
    Tile& kept = p.kept_tile(own.index(step), own.query_tile(step), own.tile);
    stream_out(kept.packs[row], shared.outgoing.packs[row], kWarpRows * sizeof kept.packs[row]);
  }

  /// A bit for each score. They are drawn ahead, since there are no registers to do both at once.
  __device__ uint32_t draw_kept(int step) const {
    uint32_t kept = 0;
    for_each_draw<true, kTile>(own.h.threshold, random_bits(own.h.key->key, own.index(step)),
                               own.tile * kTile, own.query_tile(step) * kTile,
                               [&](int i, bool is_kept) { kept |= is_kept ? 1U << i : 0; });
    asm volatile("" : "+r"(kept));
    return kept;
  }

  /// Turns the scores into weights, and the weights' gradients into those of the scores.
  __device__ void weigh(int step) {
    const Heads& h = own.h;
    const QueryTotals& totals = shared.totals[static_cast<unsigned>(step) % Shared<T>::kStages];
    own.mask(step, scores);
    const uint32_t kept = T::kDropout ? draw_kept(step) : ~0U;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      // Or the compiler loads all the totals at once, and runs out of registers.
      if (!T::kDropout && i == Scores::kSize / 2) __syncwarp();
      const bool is_kept = (kept >> i & 1) != 0;
      const float weight = weight_of<T::kBiased>(h, scores[i], totals.log_sum.of_element(i));
      if constexpr (T::kDropout) dweights[i] *= is_kept ? h.kept : 0;
      scores[i] = is_kept ? weight : 0;
      dweights[i] = weight * (dweights[i] - totals.expectation.of_element(i));
    }
  }

  /// Leaves this split's sums in memory. The warp that is last with its keys gets the totals.
  __device__ bool merge_splits(const KeySplits& plan) {
    constexpr int kFours = kSums * T::Sums::kSize / 4;
    const auto sum = [&](int i) -> float& { return sums[i / T::Sums::kSize][i % T::Sums::kSize]; };
    const HeadTile at = shared.at;
    const int64_t tile = (int64_t{at.batch} * own.h.kv_heads + at.head) * own.h.key_tiles + at.tile;
    const int64_t warp = (tile * kKeyTuning<T>.threads() + threadIdx.x) / kWarp;
    float4* parts = plan.partial_sums + warp * plan.splits * kFours * kWarp + threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      parts[(shared.split.index * kFours + i) * kWarp] = {sum(4 * i), sum(4 * i + 1),
                                                          sum(4 * i + 2), sum(4 * i + 3)};
    }
    __threadfence();
    __syncwarp();
    const int earlier = threadIdx.x % kWarp == 0 ? atomicAdd(plan.finished + warp, 1) : 0;
    if (__shfl_sync(0xFFFFFFFF, earlier, 0) < shared.split.count - 1) return false;
    __threadfence();
    dkeys() = dvalues() = {};
    for (int split = 0; split < shared.split.count; ++split) {
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        const float4 part = __ldcg(parts + (split * kFours + i) * kWarp);
        sum(4 * i) += part.x;
        sum(4 * i + 1) += part.y;
        sum(4 * i + 2) += part.z;
        sum(4 * i + 3) += part.w;
      }
    }
    return true;
  }

  const BackwardProblem& p;
  const KeyTile<T>& own;
  Shared<T>& shared;
  Scores scores{};
  Scores dweights{};
  T::Sums sums[kSums]{};
};

template <class T>
__global__ void __launch_bounds__(kKeyTuning<T>.threads(), kKeyTuning<T>.blocks)
    key_value_gradients(const __grid_constant__ BackwardProblem p,
                        const __grid_constant__ BlockOrder order) {
  constexpr Tuning kTuning = kKeyTuning<T>;
  auto& shared = shared_as<Shared<T>>();
  const auto own = open_tile<KeyTile<T>>(p.x, shared.ring, kTuning, order, p.key_splits);
  if (own.split.index >= own.split.count) return;
  const HeadTile at{own.batch, own.kv_head, own.tile};
  const bool is_first = kTuning.warpgroups == 1 || own_warpgroup() == 0;
  if (!is_first) {
    if (leads_warpgroup()) shared.ring.owned.arrive();
  } else if (leads_warpgroup()) {
    shared.split = own.split;
    shared.at = at;
    shared.owned.load(p.x, shared.ring.owned, own.batch, own.kv_head, own.tile);
  }
  const auto load_step = [&](QueriesAndDy<T>& stage, Barrier& filled, int step) {
    const int tile = own.query_tile(step);
    filled.arrive_and_expect(sizeof stage + sizeof(QueryTotals));
    stage.load(p, filled, own.batch, own.head(step), tile);
    load_bytes(&shared.totals[static_cast<unsigned>(step) % kTuning.stages], filled,
               &p.totals_of(own.index(step), tile), sizeof(QueryTotals));
  };
  const TileStream queries{shared.ring, kTuning, own.steps, load_step};

  p.dk.prefetch(at);
  shared.ring.owned.wait(0);
  const auto sum = [&]<Share Own>(Work<T, Own> work) {
    queries.for_each({0, own.steps},
                     [&](const QueriesAndDy<T>& stage, int step) { work.meet(stage, step); });
    work.store();
  };
  if constexpr (kTuning.warpgroups == 1) {
    sum(Work<T, Share::both>{p, own, shared});
  } else if (is_first) {
    sum(Work<T, Share::of_keys>{p, own, shared});
  } else {
    sum(Work<T, Share::of_values>{p, own, shared});
  }
}

/// Into how many blocks a tile of keys is cut, so that none is far longer than the share of each
/// of the `running` blocks. One that is a little over catches up, once its neighbours have ended.
int64_t count_splits(const AttentionProblem& p, int64_t running) {
  const int64_t query_tiles = ceil_div(p.queries, kTile);
  const int64_t window_tiles = ceil_div(int64_t{p.window} * (p.causal ? 1 : 2), kTile) + 1;
  const int64_t met_tiles = p.window > 0 ? std::min(query_tiles, window_tiles) : query_tiles;
  const int64_t longest = met_tiles * p.group();
  int64_t steps = p.batch * p.kv_heads * ceil_div(p.keys, kTile) * longest;
  if (p.causal) steps -= steps * met_tiles / (2 * query_tiles);  // the last keys meet fewer
  const int64_t share = steps / running * 5 / 4;
  return std::max<int64_t>(1, std::min(ceil_div(longest, share + 1), longest / kFewestSteps));
}

/// The sizes of the workspace's parts, in its order, and the splits that they are for.
struct Plan {
  Plan(const Cuda& cuda, const AttentionProblem& p) {
    const int64_t query_tiles = ceil_div(p.queries, kTile);
    const int64_t key_tiles = p.batch * p.kv_heads * ceil_div(p.keys, kTile);
    Tuning tuning{};
    int64_t tile_bytes = 0;  // of both gradients' sums
    specialize(p, [&]<class T>(T /*traits*/) {
      tuning = kKeyTuning<T>;
      tile_bytes = 2 * kWarpgroup * sizeof(typename T::Sums);
      if (!kMayKeepScores<T> || !p.causal || p.queries > kLongestKept) return;
      kept_bytes =
          p.batch * p.heads * causal_tiles(static_cast<int>(query_tiles)) * int64_t{sizeof(Tile)};
    });
    const int64_t count = count_splits(p, int64_t{cuda.multiprocessors} * tuning.blocks);
    splits = {.splits = Divisor{count},
              .counters = count > 1 ? static_cast<int>(key_tiles * tuning.threads() / kWarp) : 0};
    totals_bytes = p.batch * p.heads * query_tiles * int64_t{sizeof(QueryTotals)};
    sums_bytes = count > 1 ? key_tiles * count * tile_bytes : 0;
  }

  KeySplits splits{};
  int64_t kept_bytes = 0;
  int64_t totals_bytes = 0;
  int64_t sums_bytes = 0;
};

Refusal refusal(const Cuda& /*cuda*/, const AttentionProblem& p, bool /*with_backward*/) {
  if (!is_half(p.dtype)) return "ours take only half types";
  if (!has_traits(p)) return "";  // a later kernel gives the reason, if it has one too
  if (!can_map(nullptr, p.batch * p.queries, p.query_stride) ||
      !can_map(nullptr, p.batch * p.keys, p.key_stride)) {
    return "the tensors are too large for TMA";
  }
  return std::nullopt;
}

int64_t backward_bytes(const Cuda& cuda, const AttentionBackward& args) {
  const Plan plan{cuda, args.problem};
  return plan.kept_bytes + plan.totals_bytes + plan.sums_bytes +
         int64_t{sizeof(int)} * plan.splits.counters;
}

void start_backward(const Cuda& cuda, const AttentionBackward& pass) {
  const AttentionProblem& p = pass.problem;
  Plan plan{cuda, p};
  std::byte* totals = cuda.workspace + plan.kept_bytes;
  plan.splits.partial_sums = reinterpret_cast<float4*>(totals + plan.totals_bytes);
  plan.splits.finished = reinterpret_cast<int*>(totals + plan.totals_bytes + plan.sums_bytes);
  const bool keeps_scores = plan.kept_bytes > 0;
  const BackwardProblem problem{
      .x = AttentionInputs{pass},
      .dy_tiles = map_part(p, Part::mixed, pass.dy),
      .y = pass.y,
      .dy = pass.dy,
      .log_sum_exp = pass.log_sum_exp,
      .totals = reinterpret_cast<QueryTotals*>(totals),
      .dq = {pass, Part::queries},
      .dk = {pass, Part::keys},
      .dv = {p, Part::values, pass.dx.v},
      .dscores = static_cast<float*>(pass.dbias),
      .key_splits = plan.splits,
      .kept_dscores = keeps_scores ? reinterpret_cast<Tile*>(cuda.workspace) : nullptr};
  keeps_scores ? start_query_totals(cuda, problem) : start_query_gradients(cuda, problem);
  specialize(p, [&]<class T>(T /*traits*/) {
    constexpr Tuning kTuning = kKeyTuning<T>;
    const BlockOrder order{cuda, kTuning, p.batch * p.kv_heads,
                           ceil_div(p.keys, kTile) * plan.splits.splits, 1};
    start(cuda, "attention backward, keys", key_value_gradients<T>,
          {order.blocks(), kTuning.threads(), sizeof(Shared<T>)}, problem, order);
  });
  if (keeps_scores) start_kept_query_gradients(cuda, problem);
}

}  // namespace

const AttentionKernel hopper::kWgmmaAttention{.name = "fused, on wgmma",
                                              .generation = Generation::hopper,
                                              .refusal = refusal,
                                              .forward = {start_attention_forward},
                                              .backward = {start_backward, backward_bytes},
                                              .inverts_transform = can_rotate};

}  // namespace hs::kernels
