// What the passes of attention share, for heads of 32 to 256.
#pragma once

#include "kernels/cuda/attention_dropout.cuh"
#include "kernels/cuda/attention_scores.cuh"
#include "kernels/cuda/attention_tile_mask.cuh"
#include "kernels/hopper/attention_stream.cuh"

namespace hs::kernels::hopper {

using cuda::TokenRange;
using Scores = Fragment<kTile>;

/// What a mask needs beyond the causal rule. Only with a bias are the scores scaled before their
/// exponentials, since it may be so large that it must cancel before anything is rounded.
enum class Masking : uint8_t { none, hides, biases };

/// What a kernel is compiled for. A head is one, two or four tiles wide, with zeros after a
/// narrower one.
template <DType Type, int HeadTiles, bool Dropout, Masking Mask>
struct Traits {
  using Sums = Fragment<HeadTiles * kTile>;
  using Rows = Tile[HeadTiles];

  static constexpr DType kType = Type;
  static constexpr int kHeadTiles = HeadTiles;
  static constexpr bool kDropout = Dropout;
  static constexpr bool kMasked = Mask != Masking::none;
  static constexpr bool kBiased = Mask == Masking::biases;
};

/// An AttentionProblem in the 32-bit numbers that a block works with.
struct Heads {
  Heads(const AttentionProblem& p, const RandomKey* dropout_key)
      : queries(static_cast<int>(p.queries)),
        keys(static_cast<int>(p.keys)),
        query_tiles(static_cast<int>(ceil_div(p.queries, kTile))),
        key_tiles(static_cast<int>(ceil_div(p.keys, kTile))),
        heads(p.heads),
        kv_heads(p.kv_heads),
        group(p.group()),
        size(static_cast<int>(p.head_size)),
        causal(p.causal),
        scale(p.scale),
        log2_scale(p.scale * cuda::kLog2E),
        key(dropout_key),
        threshold(cuda::dropout_threshold(p.dropout)),
        kept(1 / (1 - p.dropout)) {}

  __device__ int width() const { return heads * size; }

  int queries;
  int keys;
  int query_tiles;
  int key_tiles;
  Divisor heads;
  Divisor kv_heads;
  Divisor group;
  int size;
  bool causal;
  float scale;
  float log2_scale;
  const RandomKey* key;
  uint32_t threshold;
  float kept;
};

inline CUtensorMap map_part(const AttentionProblem& p, Part part, Input x) {
  return map_heads(x.data, p.batch, p.length(part),
                   AttentionProblem::is_per_key(part) ? p.kv_heads : p.heads, p.head_size,
                   p.stride(part));
}

/// What both passes read.
struct AttentionInputs {
  template <class Pass>
  explicit AttentionInputs(const Pass& pass)
      : q(map_part(pass.problem, Part::queries, pass.x.q)),
        k(map_part(pass.problem, Part::keys, pass.x.k)),
        v(map_part(pass.problem, Part::values, pass.x.v)),
        heads(pass.problem, pass.key),
        problem(pass.problem),
        mask(pass.mask) {}

  __device__ void prefetch_maps() const {
    if (threadIdx.x != 0) return;
    prefetch(q);
    prefetch(k);
    prefetch(v);
  }

  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap v;
  Heads heads;
  AttentionProblem problem;
  MaskInputs mask;
};

inline BlockOrder order_of_queries(const Cuda& cuda, const AttentionProblem& p, Tuning tuning) {
  return {cuda, tuning, p.batch * p.heads, ceil_div(p.queries, int64_t{kTile} * tuning.warpgroups),
          p.group()};
}

/// The tile of queries that a warpgroup owns, and the tiles of keys that its block streams.
template <class T, int Warpgroups>
struct QueryTile {
  static constexpr bool kMasked = T::kMasked;

  __device__ QueryTile(const AttentionInputs& x, const BlockOrder& order)
      : QueryTile(x, order.place().head, (order.ranks() - 1 - order.place().rank) * Warpgroups) {}

  __device__ QueryTile(const AttentionInputs& x, int head_index, int first_tile)
      : h(x.heads),
        index(head_index),
        batch(index / h.heads),
        head(index % h.heads),
        warpgroup(Warpgroups > 1 ? own_warpgroup() : 0),
        tile(first_tile + warpgroup),
        head_mask(x.problem, x.mask, index) {
    const TokenRange all = keys_of(first_tile, Warpgroups, {0, h.keys});
    const TokenRange own = Warpgroups > 1 ? keys_of(tile, 1, all) : all;
    first_key_tile = kMasked && all.tiles() > 0 ? all.first_tile() : 0;
    key_tiles = all.tiles();
    const int begin = kMasked && own.tiles() > 0 ? own.first_tile() - first_key_tile : 0;
    steps = {begin, uniform(begin + own.tiles())};
  }

  /// Those of `among` that `count` tiles of queries may see.
  __device__ TokenRange keys_of(int first, int count, TokenRange among) const {
    const TokenRange own{first * kTile, min((first + count) * kTile, head_mask.queries())};
    const TokenRange keys{head_mask.keys_begin(own.first), head_mask.keys_end(own.first, own.end)};
    if (!head_mask.has_documents()) return keys;
    return within_documents(head_mask.query_documents(), own, head_mask.key_documents(),
                            {max(keys.first, among.first), min(keys.end, among.end)});
  }

  __device__ int key_tile(int step) const { return first_key_tile + step; }

  __device__ int query(int side) const { return tile * kTile + Scores::row(side); }

  /// Without a mask, only the last tile has keys to hide.
  __device__ void mask(int step, Scores& scores) const {
    if constexpr (T::kBiased) {
      cuda::mask_tile<false>(head_mask, tile * kTile, key_tile(step) * kTile, h.scale, scores);
    } else if constexpr (kMasked) {
      cuda::HiddenScores<false, kTile>{head_mask, tile * kTile, key_tile(step) * kTile}.apply(
          scores);
    } else if (step == steps.end - 1) {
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
  int warpgroup;
  int tile;
  HeadMask<kMasked> head_mask;
  int first_key_tile;
  int key_tiles;
  StepRange steps;
};

/// Opens the ring, and finds the warpgroup's tile. That overlaps the kernel before this one, unless
/// it takes lengths that the kernel before may still be writing.
template <class OwnTile, class Ring, class... More>
__device__ OwnTile open_tile(const AttentionInputs& x, Ring& ring, Tuning tuning,
                             const More&... more) {
  x.prefetch_maps();
  if constexpr (OwnTile::kMasked) open_ring(ring, tuning);
  const OwnTile own{x, more...};
  if constexpr (!OwnTile::kMasked) open_ring(ring, tuning);
  return own;
}

template <class T>
struct KeysAndValues {
  __device__ void load(const AttentionInputs& x, Barrier& done, int batch, int kv_head, int tile) {
    done.arrive_and_expect(sizeof *this);
    load_head(keys, done, x.k, batch, kv_head, tile);
    load_head(values, done, x.v, batch, kv_head, tile);
  }

  T::Rows keys;
  T::Rows values;
};

template <class Stage, int Count, class OwnTile>
__device__ auto stream_keys(const AttentionInputs& x, const OwnTile& own,
                            StageRing<Stage, Count>& ring, Tuning tuning) {
  const int kv_head = own.head / x.heads.group;
  return TileStream{ring, tuning, own.key_tiles,
                    [&, kv_head](Stage& stage, Barrier& filled, int step) {
                      stage.load(x, filled, own.batch, kv_head, own.key_tile(step));
                    }};
}

/// A tensor [batch, length, heads, head size] of halves to write.
struct HeadsOutput {
  HeadsOutput(const AttentionProblem& p, Part part, Output tensor)
      : data(static_cast<uint16_t*>(tensor.data)),
        length(static_cast<int>(p.length(part))),
        stride(static_cast<int>(p.stride(part))),
        head_size(static_cast<int>(p.head_size)) {}

  /// `scratch` may be the warpgroup's own tile, of which a warp's products read only its own rows.
  template <DType Type, int Columns>
  __device__ void store(const Fragment<Columns>& sums, Tile& scratch, int batch, int head,
                        int tile) const {
#pragma unroll
    for (int across = 0; across < Columns / kTile; ++across) {
      const EpiloguePacks packs{narrow<Type>(sums, across), scratch};
#pragma unroll
      for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
        store(packs[i], batch, head, tile * kTile + EpiloguePacks::row(i),
              across * kTile + EpiloguePacks::column());
      }
    }
  }

  __device__ bool has(int token, int column) const { return token < length && column < head_size; }

  __device__ void store(uint4 pack, int batch, int head, int token, int column) const {
    if (!has(token, column)) return;
    store_pack(data + (int64_t{batch} * length + token) * stride + head * head_size + column, pack);
  }

  uint16_t* data;
  int length;
  int stride;
  int head_size;
};

/// Calls `function` with the Traits of this problem.
template <class Function>
void specialize(const AttentionProblem& p, const Function& function) {
  const auto either = [](bool which, const auto& next) {
    which ? next(std::true_type{}) : next(std::false_type{});
  };
  either(p.dtype == DType::bf16, [&]<class IsBf16>(IsBf16) {
    constexpr DType kType = IsBf16::value ? DType::bf16 : DType::fp16;
    // Beside the products of the widest heads, a mask costs too little for a kernel without one.
    if (p.head_size > 2 * kTile) return function(Traits<kType, 4, false, Masking::hides>{});
    either(p.head_size > kTile, [&]<class IsWide>(IsWide) {
      either(p.dropout > 0, [&]<class Drops>(Drops) {
        constexpr int kTiles = IsWide::value ? 2 : 1;
        if (p.has_bias()) return function(Traits<kType, kTiles, Drops::value, Masking::biases>{});
        if (p.is_masked()) return function(Traits<kType, kTiles, Drops::value, Masking::hides>{});
        function(Traits<kType, kTiles, Drops::value, Masking::none>{});
      });
    });
  });
}

/// Whether `specialize` has Traits for the problem's type and heads.
inline bool has_traits(const AttentionProblem& p) {
  // Most of a narrower head's tile would be padding, and the widest leave no registers to spare.
  const int widest = p.has_bias() || p.dropout > 0 ? 2 * kTile : 4 * kTile;
  return is_half(p.dtype) && p.head_size % cuda::kPack == 0 && p.head_size >= kTile / 2 &&
         p.head_size <= widest;
}

void start_attention_forward(const Cuda& cuda, const AttentionForward& pass);

}  // namespace hs::kernels::hopper
