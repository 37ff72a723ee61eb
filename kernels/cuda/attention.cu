// Attention in true fp32 arithmetic, for what cuDNN does not take. As in FlashAttention, scores
// exist a tile at a time and backward recomputes them. Each block owns one tile of one result, so
// there are no atomics, and a head of any size is just more tiles.
#include "kernels/attention.h"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/elementwise.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// The tile that a block owns: rows from `row` and columns from `column`, of query head `head`. The
/// grid has blocks for every `head_step`-th head.
struct Assignment {
  __device__ explicit Assignment(const AttentionProblem& problem, unsigned head_step = 1)
      : p(problem), column(int64_t{blockIdx.y} * kTile) {
    const auto tiles = static_cast<unsigned>(ceil_div(p.length, kTile));
    head = blockIdx.x / tiles * head_step;
    row = int64_t{blockIdx.x % tiles} * kTile;
  }

  __device__ HeadLayout layout(Part part = Part::mixed) const {
    const HeadPlace place = p.place(part, head);
    return {place.offset, place.stride, p.length, p.head_size};
  }

  __device__ HeadMatrix matrix(Input qkv, Part part) const { return {qkv, layout(part)}; }

  __device__ int64_t keys_end() const { return p.causal ? row + 1 : p.length; }

  __device__ bool sees(int64_t query, int64_t key) const {
    return query < p.length && key < (p.causal ? query + 1 : p.length);
  }

  /// The index into tensors of [batch, heads, length].
  __device__ int64_t query_index(int64_t query) const { return head * p.length + query; }

  const AttentionProblem& p;
  int64_t column;
  int64_t row;
  unsigned head;
};

__global__ void __launch_bounds__(kTileThreads, 2) attend(AttentionForward args) {
  await_earlier_kernels();
  __shared__ TilePair tiles;
  const AttentionProblem& p = args.problem;
  const Assignment own{p};
  const DropoutMask mask{args.key, p.dropout};
  const float scale = p.scale();
  float maximum[kPatch]{-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float sum[kPatch]{};  // of this thread's columns only
  Patch y{};

  for (int64_t keys = 0; keys < own.keys_end(); keys += kTile) {
    Patch scores = tiles.dots(own.matrix(args.qkv, Part::queries), own.row,
                              own.matrix(args.qkv, Part::keys), keys);
    for_each_in_patch([&](int i, int j) {
      const bool seen = own.sees(own.row + patch_row(i), keys + score_column(j));
      scores.at[i][j] = seen ? scores.at[i][j] * scale : -INFINITY;
    });
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      float* s = scores.at[i];
      const float largest = fmaxf(fmaxf(fmaxf(s[0], s[1]), fmaxf(s[2], s[3])), maximum[i]);
      const float raised = across_patches(largest, [](float a, float b) { return fmaxf(a, b); });
      const float shrink = __expf(maximum[i] - raised);
      const int64_t mask_row = own.query_index(own.row + patch_row(i)) * p.length + keys;
      maximum[i] = raised;
      sum[i] *= shrink;
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        const float weight = __expf(s[j] - raised);
        sum[i] += weight;
        s[j] = weight * mask(mask_row + score_column(j));
        y.at[i][j] *= shrink;
      }
    }
    tiles.mix(y, scores, own.matrix(args.qkv, Part::values), keys, own.column);
  }

#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    sum[i] = across_patches(sum[i], [](float a, float b) { return a + b; });
    const int64_t query = own.row + patch_row(i);
    if (query < p.length && own.column == 0 && patch_lane() == 0) {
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
  const Row row{blockIdx.x, p.batch * p.length * p.heads, p.head_size};
  float partial = 0;
  row.for_each_pack([&](int64_t column, int count) {
    const int64_t at = row.offset + column;
    partial += total(load(args.y, at, count) * load(args.dy, at, count));
  });
  const float sum = row_sum(partial);
  if (!row.leads()) return;
  const int64_t token = row.index / p.heads;
  const int64_t head = token / p.length * p.heads + row.index % p.heads;
  args.expected[head * p.length + token % p.length] = sum;
}

/// Turns a score and dy . value into the weight that was applied and the score's gradient.
class ScoreGradient {
 public:
  __device__ ScoreGradient(const BackwardPass& args, const Assignment& own)
      : args_(args), own_(own), mask_(args.key, own.p.dropout), scale_(own.p.scale()) {}

  __device__ void operator()(int64_t query, int64_t key, float& weight, float& gradient) const {
    if (!own_.sees(query, key)) {
      weight = gradient = 0;
      return;
    }
    const int64_t index = own_.query_index(query);
    const float probability = __expf(weight * scale_ - args_.log_sum_exp[index]);
    const float kept = mask_(index * own_.p.length + key);
    weight = probability * kept;
    gradient = probability * (gradient * kept - args_.expected[index]) * scale_;
  }

 private:
  const BackwardPass& args_;
  const Assignment& own_;
  DropoutMask mask_;
  float scale_;
};

__global__ void __launch_bounds__(kTileThreads, 2) query_gradients(BackwardPass args) {
  await_earlier_kernels();
  __shared__ TilePair tiles;
  const Assignment own{args.problem};
  const ScoreGradient differentiate{args, own};
  Patch dq{};
  for (int64_t keys = 0; keys < own.keys_end(); keys += kTile) {
    const HeadMatrix k = own.matrix(args.qkv, Part::keys);
    Patch weights = tiles.dots(own.matrix(args.qkv, Part::queries), own.row, k, keys);
    Patch dscores =
        tiles.dots({args.dy, own.layout()}, own.row, own.matrix(args.qkv, Part::values), keys);
    for_each_in_patch([&](int i, int j) {
      differentiate(own.row + patch_row(i), keys + score_column(j), weights.at[i][j],
                    dscores.at[i][j]);
    });
    tiles.mix(dq, dscores, k, keys, own.column);
  }
  store_patch(dq, args.dqkv, own.layout(Part::queries), own.row, own.column);
}

// A block goes through all the query heads that share its keys, so their sum has a fixed order.
__global__ void __launch_bounds__(kTileThreads, 2) key_value_gradients(BackwardPass args) {
  await_earlier_kernels();
  __shared__ TilePair tiles;
  const AttentionProblem& p = args.problem;
  const Assignment first{p, p.group()};
  Patch dk{};
  Patch dv{};
  for (Assignment own = first; own.head < first.head + p.group(); ++own.head) {
    const ScoreGradient differentiate{args, own};
    for (int64_t queries = p.causal ? own.row : 0; queries < p.length; queries += kTile) {
      const HeadMatrix q = own.matrix(args.qkv, Part::queries);
      const HeadMatrix dy{args.dy, own.layout()};
      Patch weights = tiles.dots(first.matrix(args.qkv, Part::keys), own.row, q, queries);
      Patch dscores = tiles.dots(first.matrix(args.qkv, Part::values), own.row, dy, queries);
      for_each_in_patch([&](int i, int j) {
        differentiate(queries + score_column(j), own.row + patch_row(i), weights.at[i][j],
                      dscores.at[i][j]);
      });
      tiles.mix(dv, weights, dy, queries, own.column);
      tiles.mix(dk, dscores, q, queries, own.column);
    }
  }
  store_patch(dk, args.dqkv, first.layout(Part::keys), first.row, first.column);
  store_patch(dv, args.dqkv, first.layout(Part::values), first.row, first.column);
}

dim3 grid_for(const AttentionProblem& p, int64_t heads) {
  return {static_cast<unsigned>(p.batch * heads * ceil_div(p.length, kTile)),
          static_cast<unsigned>(ceil_div(p.head_size, kTile))};
}

}  // namespace

void run(const Cuda& cuda, const AttentionForward& args) {
  start(cuda, "attention", attend, {grid_for(args.problem, args.problem.heads), kTileThreads},
        args);
}

int64_t workspace_bytes(const Cuda& /*cuda*/, const AttentionBackward& args) {
  return args.problem.batch * args.problem.heads * args.problem.length * 4;
}

void run(const Cuda& cuda, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  const BackwardPass pass{args, reinterpret_cast<float*>(cuda.workspace)};
  for_each_row(cuda, "attention backward", expectations, pass, p.batch * p.length * p.heads,
               p.head_size);
  start(cuda, "attention backward", query_gradients, {grid_for(p, p.heads), kTileThreads}, pass);
  start(cuda, "attention backward", key_value_gradients, {grid_for(p, p.kv_heads), kTileThreads},
        pass);
}

void run(const Cuda& cuda, const FillCausalMask& args) {
  for_each_pack(cuda, "causal mask", args.length * args.length,
                [args] __device__(int64_t index, int count) {
                  store(args.y, index, count, generate([&](int i) { return args.at(index + i); }));
                });
}

}  // namespace hs::kernels
