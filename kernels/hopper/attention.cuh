// What the passes of attention share, for heads of 64. A block is one warpgroup. It owns one tile
// of a head's tokens, and meets the other side's tiles one by one, with the next already on its
// way. Several blocks share a multiprocessor, so one's exponentials overlap another's products.
#pragma once

#include "kernels/attention_mask.h"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/hopper/tensor_cores.cuh"

namespace hs::kernels::hopper {

using Scores = Fragment<kTile>;

/// A head's matrices are one tile wide, so its sums fit in the same fragment as its scores.
inline constexpr int kHeadSize = 64;
static_assert(kHeadSize == kTile);

/// What a kernel is compiled for.
template <DType Type, bool Dropout, bool Masked>
struct Traits {
  static constexpr DType kType = Type;
  static constexpr bool kDropout = Dropout;
  static constexpr bool kMasked = Masked;
};

/// An AttentionProblem in the 32-bit numbers that a block works with.
struct Heads {
  Heads(const AttentionProblem& p, const RandomKey* dropout_key)
      : queries(static_cast<int>(p.queries)),
        keys(static_cast<int>(p.keys)),
        query_tiles(static_cast<int>(ceil_div(p.queries, kTile))),
        key_tiles(static_cast<int>(ceil_div(p.keys, kTile))),
        heads(static_cast<int>(p.heads)),
        kv_heads(static_cast<int>(p.kv_heads)),
        group(heads / kv_heads),
        causal(p.causal),
        scale(p.scale),
        log2_scale(p.scale * cuda::kLog2E),
        key(dropout_key),
        threshold(static_cast<uint32_t>(p.dropout * 0x1p16F) << 16),
        kept(1 / (1 - p.dropout)) {}

  __device__ int width() const { return heads * kHeadSize; }

  int queries;
  int keys;
  int query_tiles;
  int key_tiles;
  int heads;
  int kv_heads;
  int group;
  bool causal;
  float scale;
  float log2_scale;
  const RandomKey* key;
  uint32_t threshold;
  float kept;
};

inline CUtensorMap map_heads(const AttentionProblem& p, Part part, Input x) {
  const int64_t width = AttentionProblem::is_per_key(part) ? p.kv_width() : p.width();
  return map_tiles(x.data, p.length(part), width, p.batch, p.stride(part));
}

/// What both passes read.
struct AttentionInputs {
  template <class Pass>
  explicit AttentionInputs(const Pass& pass)
      : q(map_heads(pass.problem, Part::queries, pass.x.q)),
        k(map_heads(pass.problem, Part::keys, pass.x.k)),
        v(map_heads(pass.problem, Part::values, pass.x.v)),
        heads(pass.problem, pass.key),
        problem(pass.problem),
        mask(pass.mask) {}

  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap v;
  Heads heads;
  AttentionProblem problem;
  MaskInputs mask;
};

/// `HeadMask::apply` on the scaled products of a tile that has a real query and a real key. It goes
/// a rule at a time, so that the loads of each are in flight together, and most tiles skip the
/// last.
template <bool RowsAreKeys>
__device__ void mask_tile(const HeadMask<true>& mask, int query_tile, int key_tile, float scale,
                          Scores& scores) {
  const int first_query = query_tile * kTile;
  const int first_key = key_tile * kTile;
  const auto for_each_score = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int row = Scores::row(Scores::side(i));
      const int column = Scores::column(i);
      body(scores[i], first_query + (RowsAreKeys ? column : row),
           first_key + (RowsAreKeys ? row : column));
    }
  };
  const int last_query = mask.queries() - 1;
  const int last_key = mask.keys() - 1;

  for_each_score([&](float& score, int /*query*/, int /*key*/) { score *= scale; });
  if (mask.has_bias()) {
    for_each_score([&](float& score, int query, int key) {
      score += mask.bias(min(query, last_query), min(key, last_key));
    });
  }
  if (mask.has_documents()) {
    for_each_score([&](float& score, int query, int key) {
      if (!mask.share_document(min(query, last_query), min(key, last_key))) score = -INFINITY;
    });
  }
  if (first_query + kTile - 1 > last_query || !mask.reaches(first_query, first_key + kTile - 1)) {
    for_each_score([&](float& score, int query, int key) {
      if (!mask.reaches(query, key)) score = -INFINITY;
    });
  }
}

struct TokenRange {
  __device__ int first_tile() const { return first / kTile; }
  __device__ int tiles() const { return first < end ? (end - 1) / kTile + 1 - first_tile() : 0; }

  int first;
  int end;
};

/// The part of `others` that may share a document with one of `own`, so that packed records cost
/// only their own tiles. Each warp works it out for itself, and all its threads must call it.
__device__ inline TokenRange within_documents(const int32_t* own_documents, TokenRange own,
                                              const int32_t* other_documents, TokenRange others) {
  constexpr unsigned kWholeWarp = 0xFFFFFFFF;
  const int lane = static_cast<int>(threadIdx.x) % 32;
  int lowest = INT32_MAX;
  int highest = INT32_MIN;
  for (int i = own.first + lane; i < own.end; i += 32) {
    lowest = min(lowest, own_documents[i]);
    highest = max(highest, own_documents[i]);
  }
  lowest = __reduce_min_sync(kWholeWarp, lowest);
  highest = __reduce_max_sync(kWholeWarp, highest);

  TokenRange found{INT32_MAX, 0};
#pragma unroll 8
  for (int i = others.first + lane; i < others.end; i += 32) {
    const int document = other_documents[i];
    if (document >= lowest && document <= highest) found = {min(found.first, i), i + 1};
  }
  return {__reduce_min_sync(kWholeWarp, found.first), __reduce_max_sync(kWholeWarp, found.end)};
}

/// The tile of queries that a block owns. Those that see the most keys start first.
template <bool Masked>
struct QueryTile {
  static constexpr bool kMasked = Masked;

  __device__ explicit QueryTile(const AttentionInputs& x)
      : h(x.heads),
        index(static_cast<int>(blockIdx.x) / h.query_tiles),
        batch(index / h.heads),
        head(index % h.heads),
        tile(h.query_tiles - 1 - static_cast<int>(blockIdx.x) % h.query_tiles),
        head_mask(x.problem, x.mask, index),
        key_tiles(h.causal ? tile + 1 : h.key_tiles) {
    if constexpr (Masked) {
      const TokenRange own{tile * kTile, min((tile + 1) * kTile, head_mask.queries())};
      TokenRange keys{0, head_mask.keys_end(own.first, own.end)};
      if (head_mask.has_documents())
        keys = within_documents(head_mask.query_documents(), own, head_mask.key_documents(), keys);
      first_key_tile = keys.first_tile();
      key_tiles = keys.tiles();
    }
  }

  __device__ int key_tile(int step) const { return Masked ? first_key_tile + step : step; }

  __device__ int query(int side) const { return tile * kTile + Scores::row(side); }

  /// With a mask, it also scales the products and adds their bias. Without one, only the last tile
  /// has keys to hide, and the scale is left to the exponential's own multiplication.
  __device__ void mask(int step, Scores& scores) const {
    if constexpr (Masked) {
      mask_tile<false>(head_mask, tile, key_tile(step), h.scale, scores);
    } else if (step == key_tiles - 1) {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        const int last = h.causal ? query(Scores::side(i)) : h.keys - 1;
        if (step * kTile + Scores::column(i) > last) scores[i] = -INFINITY;
      }
    }
  }

  const Heads& h;
  int index;  // of the head, through the whole batch
  int batch;
  int head;
  int tile;
  HeadMask<Masked> head_mask;
  int first_key_tile = 0;
  int key_tiles;
};

/// Two stages, which the block's first thread has TMA fill through `load(stage, barrier, step)`.
template <class Stage, class Load>
class DoubleBuffer {
 public:
  __device__ DoubleBuffer(Stage (&stages)[2], Barrier (&filled)[2], int steps, const Load& load)
      : stages_(stages), filled_(filled), steps_(steps), load_(load) {
    request(0);
    request(1);
  }

  __device__ const Stage& take(int step) const {
    filled_[step % 2].wait(step / 2);
    return stages_[step % 2];
  }

  /// The whole block must call it.
  __device__ void release(int step) const {
    __syncthreads();
    request(step + 2);
  }

 private:
  __device__ void request(int step) const {
    if (threadIdx.x == 0 && step < steps_) load_(stages_[step % 2], filled_[step % 2], step);
  }

  Stage (&stages_)[2];
  Barrier (&filled_)[2];
  int steps_;
  Load load_;
};

struct AttentionBarriers {
  /// The whole block must call it. It returns once earlier kernels are done.
  __device__ void open(const AttentionInputs& x) {
    if (threadIdx.x == 0) {
      prefetch(x.q);
      prefetch(x.k);
      prefetch(x.v);
      owned.init(1);
      for (Barrier& barrier : filled) barrier.init(1);
      fence_async_proxy();
    }
    __syncthreads();
    cuda::await_earlier_kernels();
  }

  Barrier owned;
  Barrier filled[2];
};

/// Opens the barriers, and finds the block's tile. That overlaps the kernel before this one, unless
/// it takes lengths that the kernel before may still be writing.
template <class OwnTile>
__device__ OwnTile open_tile(const AttentionInputs& x, AttentionBarriers& barriers) {
  if constexpr (OwnTile::kMasked) barriers.open(x);
  const OwnTile own{x};
  if constexpr (!OwnTile::kMasked) barriers.open(x);
  return own;
}

struct KeysAndValues {
  Tile keys;
  Tile values;
};

__device__ inline void load_keys(const AttentionInputs& x, KeysAndValues& to, Barrier& done,
                                 int batch, int kv_head, int tile) {
  done.arrive_and_expect(sizeof to);
  load_tile(to.keys, done, x.k, tile * kTile, kv_head * kHeadSize, batch);
  load_tile(to.values, done, x.v, tile * kTile, kv_head * kHeadSize, batch);
}

template <bool Masked>
__device__ auto stream_keys(const AttentionInputs& x, const QueryTile<Masked>& own,
                            KeysAndValues (&stages)[2], AttentionBarriers& barriers) {
  const int kv_head = own.head / x.heads.group;
  return DoubleBuffer{stages, barriers.filled, own.key_tiles,
                      [&, kv_head](KeysAndValues& stage, Barrier& filled, int step) {
                        load_keys(x, stage, filled, own.batch, kv_head, own.key_tile(step));
                      }};
}

/// Calls `body(i, is_kept)` for each of a thread's weights. Queries q and q + 8 with keys k and
/// k + 8 share one draw, 16 bits each: those four meet in one thread whichever side the rows are.
template <bool RowsAreKeys, class Body>
__device__ void for_each_draw(const Heads& h, uint64_t head_key, int row_tile, int column_tile,
                              const Body& body) {
  const auto draw_of = [](int tile, int at) {
    const int draw = tile * kTile / 2 + at / 16 * 8 + at % 8;
    return static_cast<uint64_t>(draw);
  };
  const uint64_t row = draw_of(row_tile, Scores::row(0));
#pragma unroll
  for (int draw = 0; draw < Scores::kSize / 4; ++draw) {
    const int first = draw / 2 * 8 + draw % 2;
    const uint64_t column = draw_of(column_tile, Scores::column(0)) + draw / 2 * 8 + draw % 2;
    const uint64_t bits =
        random_bits(head_key, RowsAreKeys ? (column << 32) + row : (row << 32) + column);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int query = RowsAreKeys ? corner / 2 : corner % 2;
      const int key = RowsAreKeys ? corner % 2 : corner / 2;
      const auto word = static_cast<uint32_t>(bits >> 32 * query);
      body(first + 2 * corner, word << 16 * key >= h.threshold);
    }
  }
}

/// Of the four threads that share a row.
__device__ inline float sum_of_row(float value) {
  value += __shfl_xor_sync(0xFFFFFFFF, value, 1);
  return value + __shfl_xor_sync(0xFFFFFFFF, value, 2);
}

/// A tensor [batch, length, heads, head size] of halves to write.
struct HeadsOutput {
  HeadsOutput(const AttentionProblem& p, Part part, Output tensor)
      : data(static_cast<uint16_t*>(tensor.data)),
        length(static_cast<int>(p.length(part))),
        stride(static_cast<int>(p.stride(part))) {}

  template <DType Type>
  __device__ void store_tile(const Scores& sums, Tile& scratch, int batch, int head,
                             int tile) const {
    uint16_t* first = data + int64_t{batch} * length * stride + head * kHeadSize;
    const EpiloguePacks packs{narrow<Type>(sums), scratch};
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
      const int token = tile * kTile + EpiloguePacks::row(i);
      if (token < length) {
        *reinterpret_cast<uint4*>(first + int64_t{token} * stride + EpiloguePacks::column()) =
            packs[i];
      }
    }
  }

  uint16_t* data;
  int length;
  int stride;
};

/// Calls `function` with the Traits of this problem.
template <class Function>
void specialize(const AttentionProblem& p, const Function& function) {
  const auto with_mask = [&]<DType Type, bool Dropout>() {
    p.is_masked() ? function(Traits<Type, Dropout, true>{})
                  : function(Traits<Type, Dropout, false>{});
  };
  const auto with_dropout = [&]<DType Type>() {
    p.dropout > 0 ? with_mask.template operator()<Type, true>()
                  : with_mask.template operator()<Type, false>();
  };
  p.dtype == DType::bf16 ? with_dropout.template operator()<DType::bf16>()
                         : with_dropout.template operator()<DType::fp16>();
}

}  // namespace hs::kernels::hopper
