// What the passes of attention share, for heads of 64. A block is one warpgroup. It owns one tile
// of a head's tokens, and meets the other side's tiles one by one, with the next already on its
// way. Several blocks share a multiprocessor, so one's exponentials overlap another's products.
#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/hopper/tensor_cores.cuh"

namespace hs::kernels::hopper {

using Scores = Fragment<kTile>;

inline constexpr float kScale = 0.125F;  // 1 / sqrt(64)
inline constexpr float kLog2Scale = kScale * cuda::kLog2E;

/// An AttentionProblem in the 32-bit numbers that a block works with.
struct Heads {
  Heads(const AttentionProblem& p, const RandomKey* dropout_key)
      : length(static_cast<int>(p.length)),
        tiles(static_cast<int>(ceil_div(p.length, kTile))),
        heads(static_cast<int>(p.heads)),
        kv_heads(static_cast<int>(p.kv_heads)),
        group(heads / kv_heads),
        causal(p.causal),
        key(dropout_key),
        threshold(static_cast<uint32_t>(p.dropout * 0x1p16F) << 16),
        kept(1 / (1 - p.dropout)) {}

  __device__ int key_column(int kv_head) const { return (heads + kv_head) * kTile; }
  __device__ int value_column(int kv_head) const { return (heads + kv_heads + kv_head) * kTile; }
  __device__ int width() const { return heads * kTile; }
  __device__ int packed_width() const { return (heads + 2 * kv_heads) * kTile; }

  int length;
  int tiles;
  int heads;
  int kv_heads;
  int group;
  bool causal;
  const RandomKey* key;
  uint32_t threshold;
  float kept;
};

/// The tile of queries that a block owns. Those that see the most keys start first.
struct QueryTile {
  __device__ explicit QueryTile(const Heads& h)
      : index(static_cast<int>(blockIdx.x) / h.tiles),
        batch(index / h.heads),
        head(index % h.heads),
        tile(h.tiles - 1 - static_cast<int>(blockIdx.x) % h.tiles),
        key_tiles(h.causal ? tile + 1 : h.tiles) {}

  __device__ int query(int side) const { return tile * kTile + Scores::row(side); }

  /// Hides the keys that are later than their query, or past the end. Only the last tile has any.
  __device__ void mask(const Heads& h, int key_tile, Scores& scores) const {
    if (key_tile != key_tiles - 1) return;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int last = h.causal ? query(Scores::side(i)) : h.length - 1;
      if (key_tile * kTile + Scores::column(i) > last) scores[i] = -INFINITY;
    }
  }

  int index;  // of the head, through the whole batch
  int batch;
  int head;
  int tile;
  int key_tiles;
};

/// Two stages, filled by the block's first thread through `load(stage, barrier, turn)`.
template <class Stage, class Load>
class Stream {
 public:
  __device__ Stream(Stage (&stages)[2], Barrier (&filled)[2], int turns, const Load& load)
      : stages_(stages), filled_(filled), turns_(turns), load_(load) {
    request(0);
    request(1);
  }

  __device__ const Stage& take(int turn) const {
    filled_[turn % 2].wait(turn / 2);
    return stages_[turn % 2];
  }

  /// The whole block must call it.
  __device__ void release(int turn) const {
    __syncthreads();
    request(turn + 2);
  }

 private:
  __device__ void request(int turn) const {
    if (threadIdx.x == 0 && turn < turns_) load_(stages_[turn % 2], filled_[turn % 2], turn);
  }

  Stage (&stages_)[2];
  Barrier (&filled_)[2];
  int turns_;
  Load load_;
};

struct AttentionBarriers {
  /// The whole block must call it. It returns once earlier kernels are done.
  __device__ void open(const CUtensorMap& qkv) {
    if (threadIdx.x == 0) {
      prefetch(qkv);
      owned.init(1);
      for (Barrier& barrier : filled) barrier.init(1);
      publish_shared();
    }
    __syncthreads();
    cuda::await_earlier_kernels();
  }

  Barrier owned;
  Barrier filled[2];
};

struct KeysAndValues {
  Tile keys;
  Tile values;
};

__device__ inline auto stream_keys(const Heads& h, const QueryTile& own, const CUtensorMap& qkv,
                                   KeysAndValues (&stages)[2], AttentionBarriers& barriers) {
  const int kv_head = own.head / h.group;
  return Stream{
      stages, barriers.filled, own.key_tiles,
      [&, kv_head](KeysAndValues& stage, Barrier& filled, int turn) {
        filled.arrive_and_expect(sizeof stage);
        load_tile(stage.keys, filled, qkv, turn * kTile, h.key_column(kv_head), own.batch);
        load_tile(stage.values, filled, qkv, turn * kTile, h.value_column(kv_head), own.batch);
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

/// Writes a head's tile of tokens, where `head` is that head in the sequence's first token.
template <DType Type>
__device__ void store_tile(const Heads& h, const Scores& sums, Tile& scratch, uint16_t* head,
                           int64_t width, int tile) {
  const Regrouped packs{narrow<Type>(sums), scratch};
#pragma unroll
  for (int i = 0; i < Regrouped::kPacks; ++i) {
    const int token = tile * kTile + Regrouped::row(i);
    if (token < h.length) {
      *reinterpret_cast<uint4*>(head + token * width + Regrouped::column()) = packs[i];
    }
  }
}

/// Calls `function.operator()<Type, Dropout>()` for this problem.
template <class Function>
void specialize(const AttentionProblem& p, const Function& function) {
  const auto typed = [&]<DType Type>() {
    p.dropout > 0 ? function.template operator()<Type, true>()
                  : function.template operator()<Type, false>();
  };
  p.dtype == DType::bf16 ? typed.template operator()<DType::bf16>()
                         : typed.template operator()<DType::fp16>();
}

}  // namespace hs::kernels::hopper
