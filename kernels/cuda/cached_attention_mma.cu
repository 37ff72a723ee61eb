// Cached attention on tensor cores. A block takes up to 16 queries that share a head of keys: the
// heads of a group, for one token or for several. Its warps take the tiles of keys in turn. Each
// key is read once, so it goes from memory straight into the registers that mma.sync reads.
#include <bit>

#include "kernels/cuda/attention_scores.cuh"
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/sine.cuh"
#include "kernels/cuda/split_keys.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace mma;

namespace {

/// The elements of a head that one block mixes, as registers allow. A wider head takes two blocks.
constexpr int kMostColumns = 128;
template <int Width>
constexpr int kColumnsOf = Width < kMostColumns ? Width : kMostColumns;
constexpr int kMostWarps = 8;

/// The queries of a block. They are counted through a group's heads, and then through the tokens.
struct QueryRows {
  __device__ explicit QueryRows(const AttentionProblem& p)
      : group(static_cast<int>(p.group())),
        kv_head(static_cast<int>(blockIdx.x % static_cast<uint32_t>(p.kv_heads))) {
    const int all = group * static_cast<int>(p.queries);
    const auto tiles = static_cast<uint32_t>(ceil_div(all, kStep));
    const uint32_t tile = blockIdx.x / static_cast<uint32_t>(p.kv_heads);
    sequence = tile / tiles;
    first = static_cast<int>(tile % tiles) * kStep;
    count = min(kStep, all - first);
  }

  __device__ int token(int row) const { return (first + row) / group; }
  __device__ int head(int row) const { return kv_head * group + (first + row) % group; }
  /// Through the whole batch.
  __device__ int64_t token_index(const AttentionProblem& p, int row) const {
    return sequence * p.queries + token(row);
  }

  int group;
  int kv_head;
  uint32_t sequence;
  int first;
  int count;
};

/// The first key of this warp's first tile. Its next is `key_step()` further on.
__device__ int first_own_key(KeyRange seen) {
  const unsigned warp = (blockIdx.y * blockDim.x + threadIdx.x) / kWarp;
  return (seen.first / kKeysOfATile + static_cast<int>(warp)) * kKeysOfATile;
}

__device__ int key_step() {
  return static_cast<int>(gridDim.y * blockDim.x / kWarp) * kKeysOfATile;
}

/// Sends for a warp's first keys and values, while the kernel before this one still runs. If that
/// writes the lengths or the table, the wrong ones come, which does no harm.
__device__ void prefetch_tiles(const CachedAttention& args, const QueryRows& rows) {
  const CachePages& cache = args.cache;
  const int past = cache.lengths ? __ldcv(cache.lengths + rows.sequence) : cache.past;
  const KeyRange seen = args.seen_by(0, min(max(past, 0), cache.capacity() - 1));
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const int64_t d = args.problem.head_size;
  int key = first_own_key(seen) + lane % kKeysOfATile;
  for (int tile = 0; tile < 2 && key < seen.end; ++tile, key += key_step()) {
    const int64_t slot = int64_t{rows.sequence} * cache.table_width + key / cache.page_size;
    const int64_t page =
        cache.table ? min(max(__ldcv(cache.table + slot), 0), cache.pages - 1) : slot;
    const auto* row = static_cast<const uint16_t*>(cache.data.data) +
                      (page * cache.page_size + key % cache.page_size) * cache.token_stride +
                      lane / kKeysOfATile * args.problem.kv_width() + rows.kv_head * d;
    for (int at = 0; at < d; at += kCacheLine / 2) {
      prefetch_line(row + at);
    }
  }
}

__device__ void prefetch_gains(const CachedAttention& args) {
  for (const Input gains : {args.transform.q_norm, args.transform.k_norm}) {
    if (blockIdx.x == 0) prefetch_all(gains, args.problem.head_size);
  }
}

/// The pack at `column` of the head at `offset`, after its norm and RoPE. `count` is 0 if there is
/// none. The whole warp must call it, with `Width / kPack` neighbouring lanes for each head.
template <class Access, int Width>
__device__ Pack transformed(const CachedAttention& args, int64_t offset, int column, int count,
                            Input norm, bool rotates, float position) {
  const QkTransform& t = args.transform;
  const auto d = static_cast<int>(args.problem.head_size);
  const int half = d / 2;
  const int other = column < half ? column + half : column - half;
  Pack own = load<Access>(args.q, offset + column, count);
  Pack others = load<Access>(args.q, offset + other, rotates ? count : 0);
  if (t.normalizes()) {
    const Pack own_gains = load(norm, column, count) + t.gain_offset;
    const Pack other_gains = load(norm, other, rotates ? count : 0) + t.gain_offset;
    float squares = total(own * own);
#pragma unroll
    for (int lanes = Width / kPack / 2; lanes > 0; lanes /= 2) squares += exchange(squares, lanes);
    const float factor = rsqrtf(squares / static_cast<float>(d) + t.eps);
    if (norm.data) {
      own = own * own_gains * factor;
      others = others * other_gains * factor;
    }
  }
  if (!rotates) return own;
  return generate([&](int i) {
    const auto [cosine, sine] =
        cosine_and_sine(position * t.rope.frequencies(min(column, other) + i));
    return own[i] * cosine + others[i] * (column < other ? -sine : sine);
  });
}

/// Brings the queries to shared memory. If the kernel appends, each block that will read the new
/// key and value writes them, so all write the same numbers.
template <class Access, int Width>
__device__ void prepare(const CachedAttention& args, const QueryRows& rows, int past,
                        Tile<kStep, Width>& queries) {
  constexpr int kPacks = Width / kPack;
  const AttentionProblem& p = args.problem;
  const QkTransform& t = args.transform;
  const int heads = rows.count + (args.appends ? 2 : 0);
  const float position =
      t.rope.positions ? t.rope.position(rows.sequence) : static_cast<float>(past);
  for (auto i = static_cast<int>(threadIdx.x); i < round_up(heads * kPacks, kWarp);
       i += static_cast<int>(blockDim.x)) {
    const int row = i / kPacks;
    const int column = i % kPacks * kPack;
    const bool is_query = row < rows.count;
    const bool is_value = row > rows.count;
    const int count = row < heads ? Access::valid(column, p.head_size) : 0;
    const int64_t cache_column = (is_value ? p.kv_width() : 0) + rows.kv_head * p.head_size;
    const int64_t offset = rows.token_index(p, is_query ? row : 0) * p.query_stride +
                           (is_query ? rows.head(row) * p.head_size : p.width() + cache_column);
    const Input norm = is_query ? t.q_norm : (is_value ? Input{} : t.k_norm);
    const Pack pack = transformed<Access, Width>(args, offset, column, count, norm,
                                                 t.rotates() && !is_value, position);
    if (is_query) {
      store<Access>({queries.at[row], Access::kType}, column, kPack, pack);
    } else if (count > 0) {
      store<Access>(args.cache.data, args.cache.offset(rows.sequence, past) + cache_column + column,
                    count, pack);
    }
  }
  __syncthreads();
}

/// One warp's queries, and what it has mixed for them. `Columns` is the block's part of a head.
template <DType Type, int Width, int Columns = kColumnsOf<Width>>
class WarpMix {
 public:
  __device__ WarpMix(const CachedAttention& args, const QueryRows& rows, int past,
                     const Tile<kStep, Width>& queries)
      : args_(args), rows_(rows) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const bool exists = row(side) < rows.count;
      seen_[side] = exists ? args.seen_by(rows.token(row(side)), past) : KeyRange{};
#pragma unroll
      for (int i = 0; i < Width / kQuadWidth; ++i) {
        queries_[side][i] = read_halves(&queries.at[row(side)][quad_column(i)], exists);
      }
    }
  }

  /// Of the 16 keys from `first` on, those from `end` on may hold anything, and are not read.
  __device__ void meet(int first, int end) {
    const auto d = static_cast<int>(args_.problem.head_size);
    const auto stride = static_cast<int>(args_.cache.token_stride);
    const auto* keys = static_cast<const uint16_t*>(args_.cache.data.data) +
                       args_.cache.offset(rows_.sequence, first) + rows_.kv_head * d;
    const auto read = [&](const uint16_t* tile, int key, int column) {
      return read_halves(tile + key * stride + column, first + key < end && column < d);
    };
    uint4 k[2][Width / kQuadWidth];
    uint4 v[Columns / kValueWidth][4];
#pragma unroll
    for (int i = 0; i < 2 * Width / kQuadWidth; ++i) {
      k[i % 2][i / 2] = read(keys, row(i % 2), quad_column(i / 2));
    }
#pragma unroll
    for (int i = 0; i < 4 * Columns / kValueWidth; ++i) {
      v[i / 4][i % 4] = read(keys + args_.problem.kv_width(), Scores::column(i % 4 / 2 * 4 + i % 2),
                             first_column() + i / 4 * kValueWidth + row(0) * kPack);
    }

    Scores scores{};
#pragma unroll
    for (int i = 0; i < 2 * Width / kQuadWidth; ++i) {
      add_dot_products<Type>(&scores[i % 2 * 4], queries_[0][i / 2], queries_[1][i / 2],
                             k[i % 2][i / 2]);
    }
    mask(first, scores);
    softmax_.advance(kLog2E, scores, mixed_);
    const HalfFragment<kStep> weights = narrow<Type>(scores);
#pragma unroll
    for (int i = 0; i < Columns / kPack; ++i) {
      const uint4(&of_keys)[4] = v[i / kPack];
      const uint32_t b[2]{pair_of(of_keys[0], of_keys[1], i % kPack),
                          pair_of(of_keys[2], of_keys[3], i % kPack)};
      multiply_add<Type>(&mixed_[4 * i], weights.pairs, b);
    }
  }

  /// `to` is [rows, Columns / kPack].
  __device__ void leave(Mix* to) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Exponentials total{softmax_.shift[side], sum_of_row(softmax_.sum[side])};
      if (row(side) >= rows_.count) continue;
#pragma unroll
      for (int i = 0; i < 2 * Columns / kValueWidth; ++i) {
        const int pack = i / 2 * kPack + Scores::column(i % 2);
        to[row(side) * (Columns / kPack) + pack] = {
            generate([&](int j) { return mixed_[(i / 2 * kPack + j) * 4 + 2 * side + i % 2]; }),
            total};
      }
    }
  }

  __device__ static int first_column() { return static_cast<int>(blockIdx.z) * Columns; }

 private:
  using Scores = Fragment<kKeysOfATile>;

  /// The eight lanes that share their keys read a pack each of those keys' values. Product i of the
  /// eight that follow takes element i of each pack, so a lane ends up with whole packs of sums.
  static constexpr int kValueWidth = 8 * kPack;

  __device__ static int row(int side) {
    return static_cast<int>(threadIdx.x) % kWarp / 4 + 8 * side;
  }

  /// Element `i` of each of two packs.
  __device__ static uint32_t pair_of(const uint4& low, const uint4& high, int i) {
    const auto word = [i](const uint4& x) {
      return i < 4 ? (i < 2 ? x.x : x.y) : (i < 6 ? x.z : x.w);
    };
    return __byte_perm(word(low), word(high), i % 2 == 0 ? 0x5410 : 0x7632);
  }

  __device__ void mask(int first, Scores& scores) const {
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const KeyRange seen = seen_[Scores::side(i)];
      const int key = first + Scores::column(i);
      scores[i] = key >= seen.first && key < seen.end ? scores[i] * args_.problem.scale : -INFINITY;
    }
    if (!args_.bias) return;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int own = row(Scores::side(i));
      const int key = first + Scores::column(i);
      if (key >= seen_[Scores::side(i)].end) continue;
      const auto head = static_cast<uint32_t>(rows_.head(own));
      scores[i] += args_.bias_of({rows_.sequence, head, rows_.token(own), 0, 0}, key);
    }
  }

  const CachedAttention& args_;
  const QueryRows& rows_;
  KeyRange seen_[2];
  uint4 queries_[2][Width / kQuadWidth];
  RunningSoftmax<true> softmax_;
  Fragment<Columns> mixed_{};
};

template <DType Type, int Width>
__global__ void __launch_bounds__(kMostWarps* kWarp)
    attend_to_pages(const __grid_constant__ CachedAttention args, SplitResults results) {
  using Access = WholePacksOf<Type>;
  constexpr int kPacks = kColumnsOf<Width> / kPack;
  __shared__ Tile<kStep, Width> queries;
  extern __shared__ float mixes[];
  auto* of_warps = reinterpret_cast<Mix*>(mixes);  // [warps, rows, kPacks]
  const QueryRows rows{args.problem};
  if (args.problem.queries == 1) {
    prefetch_gains(args);
    prefetch_tiles(args, rows);
  }
  await_earlier_kernels();
  const int past = args.cache.length_of(rows.sequence, args.added());
  if (past < 0) return;
  prepare<Access>(args, rows, past, queries);

  const KeyRange seen{args.seen_by(rows.token(0), past).first,
                      args.seen_by(rows.token(rows.count - 1), past).end};
  WarpMix<Type, Width> own{args, rows, past, queries};
#pragma unroll 1
  for (int key = first_own_key(seen); key < seen.end; key += key_step()) own.meet(key, seen.end);
  const int packs = rows.count * kPacks;
  own.leave(of_warps + threadIdx.x / kWarp * packs);
  __syncthreads();

  for (auto i = static_cast<int>(threadIdx.x); i < packs; i += static_cast<int>(blockDim.x)) {
    const int column = own.first_column() + i % kPacks * kPack;
    if (column >= args.problem.head_size) continue;
    Mix all = of_warps[i];
    for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) all.add(of_warps[warp * packs + i]);
    const int64_t token = rows.token_index(args.problem, i / kPacks);
    results.put<Access>(token * args.problem.heads + rows.head(i / kPacks), column, all);
  }
}

/// How the work is cut so that it fills the GPU.
struct Plan {
  Plan(const Cuda& cuda, const CachedAttention& args) {
    const AttentionProblem& p = args.problem;
    const int64_t queries = p.queries * p.group();
    const int64_t rows = std::min<int64_t>(queries, kStep);
    const int64_t tiles = p.batch * p.kv_heads * ceil_div(queries, kStep);
    const int64_t slices = ceil_div(p.head_size, kMostColumns);
    const int64_t key_tiles = ceil_div(args.most_seen(), kKeysOfATile);
    // Several waves of warps even out sequences of unequal length, and so does a limit on the tiles
    // that one warp takes of the longest. But a warp needs some tiles to pay for its start.
    constexpr int64_t kWaves = 6;
    constexpr int64_t kFewestTiles = 12;
    constexpr int64_t kMostTiles = 128;
    const int64_t at_once = int64_t{cuda.multiprocessors} * kMostWarps;
    const int64_t most_warps = rows > kStep / 2 ? kMostWarps / 2 : kMostWarps;
    const int64_t wanted =
        std::max({at_once / (tiles * slices), key_tiles / kMostTiles,
                  std::min(kWaves * at_once / (tiles * slices), key_tiles / kFewestTiles)});
    const auto warps = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, most_warps))));
    // Two tiles for each warp take less time than a second kernel does.
    if (key_tiles > 2 * warps) {
      splits = static_cast<int>(std::max<int64_t>(
          1, std::min(ceil_div(key_tiles, warps), at_once / (tiles * slices * warps))));
    }
    grid = {{static_cast<unsigned>(tiles), static_cast<unsigned>(splits),
             static_cast<unsigned>(slices)},
            static_cast<unsigned>(warps * kWarp),
            static_cast<int>(warps * rows * (kMostColumns / kPack) * int64_t{sizeof(Mix)})};
  }

  int splits = 1;
  Grid grid;
};

Refusal refusal(const Cuda& cuda, const CachedAttention& args) {
  const AttentionProblem& p = args.problem;
  if (!has_mma_for(cuda, p.dtype) || args.y.dtype != p.dtype) return "";
  if (p.head_size % (2 * kPack) != 0 || p.head_size > kWidestHead) {
    return "the kernel on tensor cores needs a head size that is a multiple of 16, at most 256";
  }
  return are_whole_packs_of(p.dtype, p.head_size, {args.q, as_input(args.cache.data)})
             ? Refusal{}
             : "the kernel on tensor cores needs an aligned cache of the queries' type";
}

int64_t split_bytes(const Cuda& cuda, const CachedAttention& args) {
  return SplitResults::bytes(args, Plan{cuda, args}.splits);
}

template <DType Type>
auto kernel_for(int64_t head_size) {
  if (head_size <= 64) return attend_to_pages<Type, 64>;
  return head_size <= 128 ? attend_to_pages<Type, 128> : attend_to_pages<Type, kWidestHead>;
}

void start_attending(const Cuda& cuda, const CachedAttention& args) {
  const AttentionProblem& p = args.problem;
  const Plan plan{cuda, args};
  const SplitResults results{cuda, args, plan.splits};
  start(cuda, "cached attention",
        p.dtype == DType::bf16 ? kernel_for<DType::bf16>(p.head_size)
                               : kernel_for<DType::fp16>(p.head_size),
        plan.grid, args, results);
  results.merge(cuda);
}

}  // namespace

const Kernel<CachedAttention> cuda::kMmaCachedAttention{
    "on tensor cores", Generation::any, refusal, {start_attending, split_bytes}};

}  // namespace hs::kernels
