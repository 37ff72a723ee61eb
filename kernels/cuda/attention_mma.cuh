// What the passes of attention on mma.sync share. As in FlashAttention-2, a block keeps 64 queries
// or keys in its registers and streams the other side past them. Masks and dropout are branches
// that a whole grid takes the same way: these tensor cores leave time for that.
#pragma once

#include "kernels/cuda/attention_dropout.cuh"
#include "kernels/cuda/attention_mma_tiles.cuh"
#include "kernels/cuda/launch.cuh"

namespace hs::kernels::mma {

using cuda::kFragmentRows;

/// What a kernel is compiled for. A head that is narrower than `Width` has zeros after it.
template <DType Type, int Width>
struct Traits {
  static constexpr DType kType = Type;
  static constexpr int kWidth = Width;
  /// The tokens of a streamed tile, and the blocks on a multiprocessor, are what registers allow.
  static constexpr int kForwardRows = std::min(64, 4096 / Width);
  static constexpr int kBackwardRows = std::max(kStep, 2048 / Width);
  static constexpr int kQueryBlocks = Width >= 128 ? 2 : 3;
  static constexpr int kKeyBlocks = 2;
  /// The columns of a gradient that one block finds. Registers cannot hold all of the widest
  /// head's, so several blocks work out the same weights.
  static constexpr int kQueryColumns = std::min(Width, 128);
  static constexpr int kKeyColumns = Width == kWidestHead ? 64 : Width;

  template <int Columns>
  __device__ static int first_column() {
    return Columns == Width ? 0 : static_cast<int>(blockIdx.y) * Columns;
  }
};

/// Calls `function` with the Traits of this problem.
template <class Function>
void specialize(const AttentionProblem& p, const Function& function) {
  const auto for_width = [&]<int Width>(std::integral_constant<int, Width>) {
    p.dtype == DType::bf16 ? function(Traits<DType::bf16, Width>{})
                           : function(Traits<DType::fp16, Width>{});
  };
  if (p.head_size <= 32) return for_width(std::integral_constant<int, 32>{});
  if (p.head_size <= 64) return for_width(std::integral_constant<int, 64>{});
  if (p.head_size <= 128) return for_width(std::integral_constant<int, 128>{});
  for_width(std::integral_constant<int, kWidestHead>{});
}

/// The order of a grid's blocks. A few heads go at a time, so that what they stream stays in the
/// cache. Among those, the tiles that a causal mask leaves the most work go first.
class BlockOrder {
 public:
  struct Place {
    uint32_t head;  // through the whole batch
    int first_token;
  };

  /// `owned` is the queries or the keys.
  BlockOrder(const AttentionProblem& p, Part owned)
      : heads_(static_cast<uint32_t>(p.batch * (owned == Part::keys ? p.kv_heads : p.heads))),
        tiles_(static_cast<uint32_t>(ceil_div(p.length(owned), kFragmentRows))),
        last_first_(owned == Part::queries) {}

  /// `slices` of a head's columns each get a block.
  cuda::Grid grid(int64_t slices = 1) const {
    return {{heads_ * tiles_, static_cast<unsigned>(slices)}, kWarpgroup};
  }

  __device__ Place place() const {
    const uint32_t first_head = blockIdx.x / tiles_ / kBand * kBand;
    const uint32_t band = min(kBand, heads_ - first_head);
    const uint32_t within = blockIdx.x - first_head * tiles_;
    const uint32_t tile = last_first_ ? tiles_ - 1 - within / band : within / band;
    return {first_head + within % band, static_cast<int>(tile) * kFragmentRows};
  }

 private:
  static constexpr uint32_t kBand = 8;

  uint32_t heads_;
  uint32_t tiles_;
  bool last_first_;
};

/// The dropout of one query head's weights.
class HeadDropout {
 public:
  __device__ HeadDropout(const AttentionProblem& p, const RandomKey* key, uint32_t head)
      : rate_(p.dropout), key_(rate_ > 0 ? random_bits(key->key, head) : 0) {}

  /// What makes up for the dropped weights.
  __device__ float factor() const { return 1 / (1 - rate_); }

  /// Calls `body(i, is_kept)` for each of a thread's weights, unless there is no dropout.
  template <bool RowsAreKeys, int Columns, class Body>
  __device__ void for_each(int first_row, int first_column, const Body& body) const {
    if (rate_ == 0) return;
    cuda::for_each_draw<RowsAreKeys, Columns>(cuda::dropout_threshold(rate_), key_, first_row,
                                              first_column, body);
  }

 private:
  float rate_;
  uint64_t key_;
};

template <int Rows, int Width>
struct KeyLoader {
  static constexpr int kRows = Rows;

  struct Stage {
    Tile<Rows, Width> keys;
    Tile<Rows, Width> values;
  };

  __device__ void start(Stage& stage, int first_key) {
    keys.start(stage.keys, first_key);
    values.start(stage.values, first_key);
  }
  __device__ void finish() const {
    keys.finish();
    values.finish();
  }

  TileCopy<Rows, Width> keys;
  TileCopy<Rows, Width> values;
};

/// The 64 queries that a block owns.
struct QueryTile {
  __device__ QueryTile(const AttentionProblem& problem, const MaskInputs& inputs,
                       BlockOrder::Place place)
      : p(problem), head(place.head), first(place.first_token), mask(p, inputs, head) {}

  /// Of this thread's two.
  __device__ int query(int side) const { return first + Fragment<kStep>::row(side); }
  /// Its index into tensors of [batch, heads, queries].
  __device__ int64_t index(int side) const { return head * p.queries + query(side); }

  template <int Width>
  __device__ HalfFragment<Width> load(Input x, Part part) const {
    return HeadInput{x, p, part, head, mask.queries()}.load<Width>(first);
  }

  __device__ TokenRange seen_keys() const {
    const TokenRange own{first, min(first + kFragmentRows, mask.queries())};
    const TokenRange keys{mask.keys_begin(own.first), mask.keys_end(own.first, own.end)};
    if (!mask.has_documents()) return keys;
    return within_documents(mask.query_documents(), own, mask.key_documents(), keys);
  }

  /// Calls `meet(stage, first_key)` for each tile of keys and values that these queries may see.
  template <int Rows, int Width, class Meet>
  __device__ void stream_keys(const Qkv<Input>& x, const Meet& meet) const {
    const auto copy_of = [&](Part part) {
      return TileCopy<Rows, Width>{{x[part], p, part, head, mask.keys()}};
    };
    stream_tiles(seen_keys(), KeyLoader<Rows, Width>{copy_of(Part::keys), copy_of(Part::values)},
                 meet);
  }

  const AttentionProblem& p;
  uint32_t head;
  int first;
  HeadMask<true> mask;
};

void start_forward(const Cuda& cuda, const AttentionForward& args);

}  // namespace hs::kernels::mma
