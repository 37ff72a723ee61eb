// One kernel owns queries and another owns keys. Both work the weights out again, which costs two
// products more than adding to the queries' gradients with atomics, but needs no fp32 copy of them,
// and gives the same bits every time.
//
// For wide heads, those two products cost more than a trip through memory does. So the keys' kernel
// may keep the scores' gradients, and the queries' kernel then comes after it, with one product.
#pragma once

#include "kernels/hopper/attention.cuh"
#include "kernels/hopper/attention_tuning.cuh"
#include "kernels/hopper/qk_gradient.cuh"

namespace hs::kernels::hopper {

/// One number for each query of a tile, in the order in which a thread reads those of its columns
/// four at a time.
struct PerQuery {
  __device__ float& of_query(int query) {
    return reinterpret_cast<float*>(
        &values[query / 16][query % 8 / 2])[query / 8 % 2 * 2 + query % 2];
  }

  /// For element `i` of Scores whose columns are queries.
  __device__ float of_element(int i) const {
    const float4 four = values[i / 8][threadIdx.x % 4];
    const float each[]{four.x, four.y, four.z, four.w};
    return each[i / 4 % 2 * 2 + i % 2];
  }

  float4 values[4][4];
};

/// What the first kernel finds out about a tile of queries, for the keys' kernel.
struct QueryTotals {
  PerQuery log_sum;      // for `weight_of`; infinite past the end, which makes those weights 0
  PerQuery expectation;  // of the weights' gradients: y . dy
};

/// With grouped queries or few heads, one block of keys can be more than a multiprocessor's share
/// of all the work. It is then split among blocks, and the last of them adds up their sums in
/// order.
struct KeySplits {
  Divisor splits;  // the most that a block is cut into
  int counters;    // one for each warp's keys, if there are splits
  int* finished;   // the counters, which the first kernel clears
  float4* partial_sums;
};

/// The tiles that a causal mask leaves to the first `query_tiles`.
HS_HOST_DEVICE inline int causal_tiles(int query_tiles) {
  return query_tiles * (query_tiles + 1) / 2;
}

template <class T>
inline constexpr bool kMayKeepScores = T::kHeadTiles == 2 && !T::kMasked && !T::kDropout;

struct BackwardProblem {
  __device__ QueryTotals& totals_of(int64_t head, int tile) const {
    return totals[head * x.heads.query_tiles + tile];
  }

  /// A head's tiles on and below the diagonal lie row by row. The rows of a tile are its keys.
  __device__ Tile& kept_tile(int64_t head, int query_tile, int key_tile) const {
    return kept_dscores[head * causal_tiles(x.heads.query_tiles) + causal_tiles(query_tile) +
                        key_tile];
  }

  AttentionInputs x;
  CUtensorMap dy_tiles;
  Input y;
  Input dy;
  const float* log_sum_exp;
  QueryTotals* totals;
  QkGradient dq;
  QkGradient dk;
  HeadsOutput dv;
  float* dscores;
  KeySplits key_splits;
  Tile* kept_dscores;  // null unless they are kept
};

template <class T>
struct QueriesAndDy {
  __device__ void load(const BackwardProblem& p, Barrier& done, int batch, int head, int tile) {
    load_head(queries, done, p.x.q, batch, head, tile);
    load_head(dy, done, p.dy_tiles, batch, head, tile);
  }

  T::Rows queries;
  T::Rows dy;
};

/// Without a bias, `score` is yet to be scaled and `log_sum` is to base 2, which saves
/// instructions.
template <bool Biased>
__device__ float weight_of(const Heads& h, float score, float log_sum) {
  return cuda::fast_exp2(Biased ? cuda::kLog2E * log_weight(score, log_sum)
                                : fmaf(score, h.log2_scale, -log_sum));
}

void start_query_gradients(const Cuda& cuda, const BackwardProblem& problem);
// Where the scores' gradients are kept, these two replace it, before and after the keys' kernel.
void start_query_totals(const Cuda& cuda, const BackwardProblem& problem);
void start_kept_query_gradients(const Cuda& cuda, const BackwardProblem& problem);

}  // namespace hs::kernels::hopper
