// One kernel owns queries and another owns keys. Both work the weights out again, so no two blocks
// add to one gradient, and the bits are the same every time.
#include "kernels/architecture.h"
#include "kernels/cuda/attention_mma.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace mma;

namespace {

/// What the first kernel finds out about a query, for the second.
struct alignas(8) QueryTotals {
  float log_sum_exp;
  float expectation;  // of its weights' gradients, which is y . dy
};

/// Each head's totals fill whole tiles, so that copying them needs no bounds.
HS_HOST_DEVICE int64_t totals_of_a_head(const AttentionProblem& p) {
  return round_up(p.queries, kFragmentRows);
}

struct BackwardPass : AttentionBackward {
  __device__ QueryTotals* totals_of(uint32_t head) const {
    return totals + head * totals_of_a_head(problem);
  }

  QueryTotals* totals;
};

__device__ float weight_of(float score, QueryTotals totals) {
  return fast_exp2(kLog2E * log_weight(score, totals.log_sum_exp));
}

/// For one of this thread's two queries. It also leaves them for the second kernel.
template <DType Type, int Width>
__device__ QueryTotals find_totals(const BackwardPass& args, const QueryTile& own, int side,
                                   const HalfFragment<Width>& y, const HalfFragment<Width>& dy) {
  float sum = 0;
#pragma unroll
  for (int i = side; i < y.kPairs; i += 2) {
    const Pack products = unpack({{y.pairs[i]}}, Type) * unpack({{dy.pairs[i]}}, Type);
    sum += products[0] + products[1];
  }
  const bool exists = own.query(side) < own.p.queries;
  const QueryTotals totals{exists ? args.log_sum_exp[own.index(side)] : INFINITY, sum_of_row(sum)};
  if (threadIdx.x % 4 == 0 && blockIdx.y == 0) args.totals_of(own.head)[own.query(side)] = totals;
  return totals;
}

template <int Keys>
__device__ void store_for_bias(const QueryTile& own, int first_key, const Fragment<Keys>& dscores,
                               float* dbias) {
#pragma unroll
  for (int i = 0; i < dscores.kSize; ++i) {
    const int key = first_key + dscores.column(i);
    if (own.query(dscores.side(i)) < own.p.queries && key < own.p.keys) {
      dbias[own.index(dscores.side(i)) * own.p.keys + key] = dscores[i];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kWarpgroup, T::kQueryBlocks)
    query_gradients(const __grid_constant__ BackwardPass args, BlockOrder order) {
  constexpr int kKeys = T::kBackwardRows;
  await_earlier_kernels();
  const AttentionProblem& p = args.problem;
  const QueryTile own{p, args.mask, order.place()};
  const HeadDropout dropout{p, args.key, own.head};
  const auto queries = own.load<T::kWidth>(args.x.q, Part::queries);
  const auto y = own.load<T::kWidth>(args.y, Part::mixed);
  const auto dy = own.load<T::kWidth>(args.dy, Part::mixed);
  const QueryTotals totals[]{find_totals<T::kType>(args, own, 0, y, dy),
                             find_totals<T::kType>(args, own, 1, y, dy)};
  const int column = T::template first_column<T::kQueryColumns>();
  Fragment<T::kQueryColumns> dqueries{};

  own.stream_keys<kKeys, T::kWidth>(args.x, [&](const auto& stage, int first_key) {
    Fragment<kKeys> scores = dot_rows<T::kType>(queries, stage.keys);
    Fragment<kKeys> dscores = dot_rows<T::kType>(dy, stage.values);
    mask_tile<false>(own.mask, own.first, first_key, p.scale, scores);
    dropout.for_each<false, kKeys>(own.first, first_key, [&](int i, bool is_kept) {
      dscores[i] *= is_kept ? dropout.factor() : 0;
    });
#pragma unroll
    for (int i = 0; i < scores.kSize; ++i) {
      const QueryTotals of_query = totals[scores.side(i)];
      dscores[i] = weight_of(scores[i], of_query) * (dscores[i] - of_query.expectation);
    }
    if (args.dbias && column == 0)
      store_for_bias(own, first_key, dscores, static_cast<float*>(args.dbias));
    add_product<T::kType>(dqueries, dscores, stage.keys, column);
  });

  scale(dqueries, p.scale);
  HeadOutput{args.dx.q, p, Part::queries, own.head, column}.store<T::kType>(own.first, dqueries);
}

template <int Rows, int Width>
struct QueryLoader {
  static constexpr int kRows = Rows;

  struct Stage {
    Tile<Rows, Width> queries;
    Tile<Rows, Width> dy;
    QueryTotals totals[Rows];
  };

  __device__ QueryLoader(const BackwardPass& args, uint32_t head, int real_queries)
      : queries({args.x.q, args.problem, Part::queries, head, real_queries}),
        dy({args.dy, args.problem, Part::mixed, head, real_queries}),
        all_totals(args.totals_of(head)) {}

  /// A pack holds the totals of two queries.
  __device__ static bool copies_totals() { return threadIdx.x < Rows / 2; }

  __device__ void start(Stage& stage, int first_query) {
    queries.start(stage.queries, first_query);
    dy.start(stage.dy, first_query);
    if (!copies_totals()) return;
    totals.start(&stage.totals[2 * threadIdx.x], &all_totals[first_query + 2 * threadIdx.x], true);
  }
  __device__ void finish() const {
    queries.finish();
    dy.finish();
    if (copies_totals()) totals.finish();
  }

  TileCopy<Rows, Width> queries;
  TileCopy<Rows, Width> dy;
  const QueryTotals* all_totals;
  PackCopy totals;
};

/// The 64 keys and values that a block owns, and their gradients so far.
template <class T>
class KeyTile {
 public:
  __device__ KeyTile(const BackwardPass& args, uint32_t first_head, int first_key)
      : args_(args), p_(args.problem), first_head_(first_head), first_(first_key) {
    const HeadMask<true> mask{p_, args.mask, first_head};
    keys_ = HeadInput{args.x.k, p_, Part::keys, first_head, mask.keys()}.load<kWidth>(first_);
    values_ = HeadInput{args.x.v, p_, Part::values, first_head, mask.keys()}.load<kWidth>(first_);
    seeing_ = {mask.first_query(first_), mask.queries_end(first_ + kFragmentRows)};
    if (!mask.has_documents()) return;
    const TokenRange own{first_, min(first_ + kFragmentRows, mask.keys())};
    seeing_ = within_documents(mask.key_documents(), own, mask.query_documents(), seeing_);
  }

  /// Adds what comes from one of the query heads that share these keys.
  __device__ void add_head(uint32_t head) {
    const HeadMask<true> mask{p_, args_.mask, head};
    const HeadDropout dropout{p_, args_.key, head};
    stream_tiles(seeing_, Loader{args_, head, mask.queries()},
                 [&](const Loader::Stage& stage, int first_query) {
                   meet(stage, first_query, mask, dropout);
                 });
  }

  __device__ void store() {
    scale(dkeys_, p_.scale);
    scale(dvalues_, 1 / (1 - p_.dropout));
    HeadOutput{args_.dx.k, p_, Part::keys, first_head_, column()}.store<T::kType>(first_, dkeys_);
    HeadOutput{args_.dx.v, p_, Part::values, first_head_, column()}.store<T::kType>(first_,
                                                                                    dvalues_);
  }

 private:
  static constexpr int kWidth = T::kWidth;
  static constexpr int kQueries = T::kBackwardRows;
  using Loader = QueryLoader<kQueries, kWidth>;

  __device__ static int column() { return T::template first_column<T::kKeyColumns>(); }

  __device__ void meet(const Loader::Stage& stage, int first_query, const HeadMask<true>& mask,
                       const HeadDropout& dropout) {
    Fragment<kQueries> weights = dot_rows<T::kType>(keys_, stage.queries);
    Fragment<kQueries> dscores = dot_rows<T::kType>(values_, stage.dy);
    mask_tile<true>(mask, first_query, first_, p_.scale, weights);
    uint32_t kept = 0;  // a bit for each weight
    dropout.for_each<true, kQueries>(first_, first_query, [&](int i, bool is_kept) {
      dscores[i] *= is_kept ? dropout.factor() : 0;
      kept |= is_kept ? 1U << i : 0;
    });
#pragma unroll
    for (int i = 0; i < weights.kSize; ++i) {
      const QueryTotals totals = stage.totals[weights.column(i)];
      weights[i] = weight_of(weights[i], totals);
      dscores[i] = weights[i] * (dscores[i] - totals.expectation);
    }
    if (p_.dropout > 0) {
#pragma unroll
      for (int i = 0; i < weights.kSize; ++i) weights[i] = (kept >> i & 1) != 0 ? weights[i] : 0;
    }
    add_product<T::kType>(dvalues_, weights, stage.dy, column());
    add_product<T::kType>(dkeys_, dscores, stage.queries, column());
  }

  const BackwardPass& args_;
  const AttentionProblem& p_;
  uint32_t first_head_;
  int first_;
  TokenRange seeing_;  // the queries that may see one of these keys
  HalfFragment<kWidth> keys_;
  HalfFragment<kWidth> values_;
  Fragment<T::kKeyColumns> dkeys_{};
  Fragment<T::kKeyColumns> dvalues_{};
};

template <class T>
__global__ void __launch_bounds__(kWarpgroup, T::kKeyBlocks)
    key_value_gradients(const __grid_constant__ BackwardPass args, BlockOrder order) {
  await_earlier_kernels();
  const auto [kv_head, first_key] = order.place();
  const uint32_t group = args.problem.group();
  KeyTile<T> own{args, kv_head * group, first_key};
#pragma unroll 1
  for (uint32_t i = 0; i < group; ++i) own.add_head(kv_head * group + i);
  own.store();
}

Refusal refusal(const Cuda& cuda, const AttentionProblem& problem, bool /*with_backward*/) {
  if (!is_half(problem.dtype)) return "ours take only half types";
  if (!has_mma_for(cuda, problem.dtype)) return "ours for Turing take no bf16";
  if (problem.head_size % kPack != 0 || problem.head_size > kWidestHead) {
    return "ours need a head size that is a multiple of 8, at most 256";
  }
  return std::nullopt;
}

int64_t backward_bytes(const Cuda& /*cuda*/, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  return p.batch * p.heads * totals_of_a_head(p) * int64_t{sizeof(QueryTotals)};
}

void start_backward(const Cuda& cuda, const AttentionBackward& args) {
  const BackwardPass pass{args, reinterpret_cast<QueryTotals*>(cuda.workspace)};
  const BlockOrder queries{pass.problem, Part::queries};
  const BlockOrder keys{pass.problem, Part::keys};
  specialize(pass.problem, [&]<class T>(T /*traits*/) {
    start(cuda, "attention backward, queries", query_gradients<T>,
          queries.grid(ceil_div(pass.problem.head_size, T::kQueryColumns)), pass, queries);
    start(cuda, "attention backward, keys", key_value_gradients<T>,
          keys.grid(ceil_div(pass.problem.head_size, T::kKeyColumns)), pass, keys);
  });
}

}  // namespace

const AttentionKernel cuda::kMmaAttention{"fused, on mma.sync",
                                          Generation::any,
                                          refusal,
                                          {start_forward},
                                          {start_backward, backward_bytes}};

}  // namespace hs::kernels
