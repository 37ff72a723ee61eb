// Attention in true fp32 arithmetic, for what the tensor cores do not take. As in FlashAttention,
// scores exist a tile at a time and backward recomputes them. Each block owns one tile of one
// result, so there are no atomics, and a head of any size is just more tiles.
#include <cfloat>

#include "kernels/attention_mask.h"
#include "kernels/cuda/attention_tiles.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// The tile that a block owns: rows from `row` and columns from `column`, of query head `head`. The
/// rows are those of `part`, and for keys the head is the first of its group.
struct Assignment {
  __device__ Assignment(const AttentionProblem& problem, Part part)
      : p(problem), column(int64_t{blockIdx.y} * kTile) {
    const auto tiles = static_cast<unsigned>(ceil_div(p.length(part), kTile));
    head = blockIdx.x / tiles * (part == Part::keys ? p.group() : 1);
    row = static_cast<int>(blockIdx.x % tiles) * kTile;
  }

  __device__ HeadLayout layout(Part part = Part::mixed) const {
    const HeadPlace place = p.place(part, head);
    return {place.offset, place.stride, p.length(part), p.head_size};
  }
  __device__ HeadMatrix matrix(const Qkv<Input>& x, Part part) const {
    return {x[part], layout(part)};
  }
  /// The index into tensors of [batch, heads, queries].
  __device__ int64_t query_index(int query) const { return head * p.queries + query; }

  const AttentionProblem& p;
  int64_t column;
  int row;
  unsigned head;
};

template <bool Masked>
__global__ void __launch_bounds__(kTileThreads, 2) attend(AttentionForward args) {
  await_earlier_kernels();
  __shared__ TilePair tiles;
  const AttentionProblem& p = args.problem;
  const Assignment own{p, Part::queries};
  const HeadMask<Masked> mask{p, args.mask, own.head};
  const DropoutMask dropout{args.key, p.dropout};
  float maximum[kPatch]{-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float sum[kPatch]{};  // of this thread's columns only
  Patch y{};

  for (int keys = mask.keys_begin(own.row); keys < mask.keys_end(own.row, own.row + kTile);
       keys += kTile) {
    Patch scores = tiles.dots(own.matrix(args.x, Part::queries), own.row,
                              own.matrix(args.x, Part::keys), keys);
    for_each_in_patch([&](int i, int j) {
      float& score = scores.at[i][j];
      score = mask.apply(own.row + patch_row(i), keys + score_column(j), score * p.scale);
    });
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      float* s = scores.at[i];
      const float largest = fmaxf(fmaxf(fmaxf(s[0], s[1]), fmaxf(s[2], s[3])), maximum[i]);
      const float raised = across_patches(largest, [](float a, float b) { return fmaxf(a, b); });
      const float shrink = __expf(maximum[i] - raised);
      const int64_t dropout_row = own.query_index(own.row + patch_row(i)) * p.keys + keys;
      maximum[i] = raised;
      sum[i] *= shrink;
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        const float weight = __expf(s[j] - raised);
        sum[i] += weight;
        s[j] = weight * dropout(dropout_row + score_column(j));
        y.at[i][j] *= shrink;
      }
    }
    tiles.mix(y, scores, own.matrix(args.x, Part::values), keys, own.column);
  }

#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    sum[i] = across_patches(sum[i], [](float a, float b) { return a + b; });
    if (sum[i] == 0) sum[i] = INFINITY;  // it saw no key
    const int query = own.row + patch_row(i);
    if (query < p.queries && own.column == 0 && patch_lane() == 0) {
      args.log_sum_exp[own.query_index(query)] = maximum[i] + logf(sum[i]);
    }
  }
  for_each_in_patch([&](int i, int j) { y.at[i][j] /= sum[i]; });
  store_patch(y, args.y, own.layout(), own.row, own.column);
}

struct BackwardPass : AttentionBackward {
  float* expected;  // dy . y for each query: the mean that softmax's backward subtracts
};

__global__ void __launch_bounds__(kMaxRowThreads) expectations(BackwardPass args) {
  await_earlier_kernels();
  const AttentionProblem& p = args.problem;
  const Row row{blockIdx.x, p.batch * p.queries * p.heads, p.head_size};
  float partial = 0;
  row.for_each_pack([&](int64_t column, int count) {
    const int64_t at = row.offset + column;
    partial += total(load(args.y, at, count) * load(args.dy, at, count));
  });
  const float sum = row_sum(partial);
  if (!row.leads()) return;
  const int64_t token = row.index / p.heads;
  const int64_t head = token / p.queries * p.heads + row.index % p.heads;
  args.expected[head * p.queries + token % p.queries] = sum;
}

/// Turns query . key and dy . value into the weight that was applied and the gradient of the first.
template <bool Masked>
struct ScoreGradient {
  __device__ ScoreGradient(const BackwardPass& pass, const Assignment& assignment)
      : args(pass),
        own(assignment),
        mask(own.p, args.mask, own.head),
        dropout(args.key, own.p.dropout) {}

  /// The score's own gradient goes to `dscores`, unless that is null.
  __device__ void operator()(int query, int key, float& weight, float& gradient,
                             float* dscores = nullptr) const {
    const float score = mask.apply(query, key, weight * own.p.scale);
    if (score == -INFINITY) {
      weight = gradient = 0;
      return;
    }
    const int64_t index = own.query_index(query);
    const float probability = __expf(log_weight(score, args.log_sum_exp[index]));
    const float kept = dropout(index * own.p.keys + key);
    const float dscore = probability * (gradient * kept - args.expected[index]);
    if (Masked && dscores) dscores[index * own.p.keys + key] = dscore;
    weight = probability * kept;
    gradient = dscore * own.p.scale;
  }

  const BackwardPass& args;
  const Assignment& own;
  HeadMask<Masked> mask;
  DropoutMask dropout;
};

template <bool Masked>
__global__ void __launch_bounds__(kTileThreads, 2) query_gradients(BackwardPass args) {
  await_earlier_kernels();
  __shared__ TilePair tiles;
  const Assignment own{args.problem, Part::queries};
  const ScoreGradient<Masked> differentiate{args, own};
  auto* dbias = static_cast<float*>(own.column == 0 ? args.dbias : nullptr);
  Patch dq{};

  const HeadMask<Masked>& mask = differentiate.mask;
  for (int keys = mask.keys_begin(own.row); keys < mask.keys_end(own.row, own.row + kTile);
       keys += kTile) {
    const HeadMatrix k = own.matrix(args.x, Part::keys);
    Patch weights = tiles.dots(own.matrix(args.x, Part::queries), own.row, k, keys);
    Patch dscores =
        tiles.dots({args.dy, own.layout()}, own.row, own.matrix(args.x, Part::values), keys);
    for_each_in_patch([&](int i, int j) {
      differentiate(own.row + patch_row(i), keys + score_column(j), weights.at[i][j],
                    dscores.at[i][j], dbias);
    });
    tiles.mix(dq, dscores, k, keys, own.column);
  }
  store_patch(dq, args.dx.q, own.layout(Part::queries), own.row, own.column);
}

// A block goes through all the query heads that share its keys, so their sum has a fixed order.
template <bool Masked>
__global__ void __launch_bounds__(kTileThreads, 2) key_value_gradients(BackwardPass args) {
  await_earlier_kernels();
  __shared__ TilePair tiles;
  const AttentionProblem& p = args.problem;
  const Assignment first{p, Part::keys};
  Patch dk{};
  Patch dv{};

  for (Assignment own = first; own.head < first.head + p.group(); ++own.head) {
    const ScoreGradient<Masked> differentiate{args, own};
    const HeadMask<Masked>& mask = differentiate.mask;
    for (int queries = mask.first_query(own.row); queries < mask.queries_end(own.row + kTile);
         queries += kTile) {
      const HeadMatrix q = own.matrix(args.x, Part::queries);
      const HeadMatrix dy{args.dy, own.layout()};
      Patch weights = tiles.dots(first.matrix(args.x, Part::keys), own.row, q, queries);
      Patch dscores = tiles.dots(first.matrix(args.x, Part::values), own.row, dy, queries);
      for_each_in_patch([&](int i, int j) {
        differentiate(queries + score_column(j), own.row + patch_row(i), weights.at[i][j],
                      dscores.at[i][j]);
      });
      tiles.mix(dv, weights, dy, queries, own.column);
      tiles.mix(dk, dscores, q, queries, own.column);
    }
  }
  store_patch(dk, args.dx.k, first.layout(Part::keys), first.row, first.column);
  store_patch(dv, args.dx.v, first.layout(Part::values), first.row, first.column);
}

Grid grid_for(const AttentionProblem& p, Part part) {
  const int64_t heads = part == Part::keys ? p.kv_heads : p.heads;
  return {{static_cast<unsigned>(p.batch * heads * ceil_div(p.length(part), kTile)),
           static_cast<unsigned>(ceil_div(p.head_size, kTile))},
          kTileThreads};
}

}  // namespace

void run(const Cuda& cuda, const AttentionForward& args) {
  const AttentionProblem& p = args.problem;
  start(cuda, "attention", p.is_masked() ? attend<true> : attend<false>, grid_for(p, Part::queries),
        args);
}

int64_t workspace_bytes(const Cuda& /*cuda*/, const AttentionBackward& args) {
  return args.problem.batch * args.problem.heads * args.problem.queries * 4;
}

void run(const Cuda& cuda, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  const BackwardPass pass{args, reinterpret_cast<float*>(cuda.workspace)};
  for_each_row(cuda, "attention backward", expectations, pass, p.batch * p.queries * p.heads,
               p.head_size);
  start(cuda, "attention backward", p.is_masked() ? query_gradients<true> : query_gradients<false>,
        grid_for(p, Part::queries), pass);
  start(cuda, "attention backward",
        p.is_masked() ? key_value_gradients<true> : key_value_gradients<false>,
        grid_for(p, Part::keys), pass);
}

}  // namespace hs::kernels
