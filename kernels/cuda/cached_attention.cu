// Generation has one query a head, which would leave 63 rows of a tile idle. Here a block takes one
// query. A few lanes of a warp take each key, a pack to a lane, and keep a running softmax. A long
// cache is split among blocks, whose results a second kernel merges.
#include <bit>

#include "kernels/cached_attention.h"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/sine.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 512;
constexpr int kKeysInFlight = 4;
constexpr int kKeysOfASplit = 128;
/// Up to this many keys, one block takes less time than a second kernel does.
constexpr int kMostUnsplitKeys = 384;
/// The elements of a head that one block mixes. A wider head takes several.
constexpr int kColumns = kWarp * kPack;

/// What the blocks of a split cache leave: [queries, splits], and the same times the head size.
struct Partials {
  Exponentials* totals;
  float* mixed;
};

/// The element types are compiled in for the usual cases. Each kernel of a token runs once on a
/// cold instruction cache, so its time goes with the length of its code.
template <class QkvAccess, class CacheAccess>
struct Types {
  using Qkv = QkvAccess;
  using Cache = CacheAccess;
  static constexpr bool kMayHaveBias = !CacheAccess::kWhole;
};

template <class Access>
__device__ float element(Input from, int64_t index) {
  const DType dtype = Access::type(from.dtype);
  if (dtype == DType::fp32) return static_cast<const float*>(from.data)[index];
  return unpack({{static_cast<const uint16_t*>(from.data)[index]}}, dtype)[0];
}

/// The reciprocals of the root mean squares of a lone token's query and key. The whole block must
/// call it.
template <class Access>
__device__ float2 inverse_rms(const CachedAttention& args, const CachedAttention::Query& query) {
  const auto d = static_cast<int>(args.problem.head_size);
  float2 squares{};
  for (auto i = static_cast<int>(threadIdx.x); i < d; i += kThreads) {
    const float q = element<Access>(args.qkv, query.offset + i);
    const float k = element<Access>(args.qkv, query.new_key + i);
    squares = Add{}(squares, {q * q, k * k});
  }
  squares = row_sum(squares);
  return {rsqrtf(squares.x / static_cast<float>(d) + args.transform.eps),
          rsqrtf(squares.y / static_cast<float>(d) + args.transform.eps)};
}

/// Element `i` of a lone token's query, key and value, after the transform. `factors` are from
/// `inverse_rms`.
template <class Access>
__device__ Pack transformed(const CachedAttention& args, const CachedAttention::Query& query,
                            int64_t past, float2 factors, int i) {
  const QkTransform& t = args.transform;
  const auto half = static_cast<int>(args.problem.head_size) / 2;
  const int other = i < half ? i + half : i - half;
  const auto read = [&](int64_t at) { return element<Access>(args.qkv, at); };
  const auto normalize = [&](Pack& heads, int at) {
    if (t.q_norm.data) heads[0] *= factors.x * element<AnyPacks>(t.q_norm, at);
    if (t.k_norm.data) heads[1] *= factors.y * element<AnyPacks>(t.k_norm, at);
  };
  Pack own{{read(query.offset + i), read(query.new_key + i),
            read(query.new_key + args.problem.kv_width() + i)}};
  Pack others{{read(query.offset + other), read(query.new_key + other)}};
  if (t.normalizes()) {
    normalize(own, i);
    normalize(others, other);
  }
  if (t.rotates()) {
    const float position =
        t.rope.positions ? t.rope.position(query.sequence) : static_cast<float>(past);
    const auto [cosine, sine] = cosine_and_sine(position * t.rope.frequencies(min(i, other)));
    for (int j = 0; j < 2; ++j) own[j] = own[j] * cosine + others[j] * (i < other ? -sine : sine);
  }
  const DType dtype = Access::type(args.qkv.dtype);
  return unpack(repack(own, dtype), dtype);  // as a separate pass would leave them
}

/// Fills `q` with the scaled query, in whole packs. A lone token is transformed and appended here
/// too, which saves launches: each block that will read its key and value writes the same numbers.
template <class T>
__device__ void prepare(const CachedAttention& args, const CachedAttention::Query& query,
                        int64_t past, float* q) {
  using Qkv = T::Qkv;
  const AttentionProblem& p = args.problem;
  const auto d = static_cast<int>(p.head_size);
  const Output cache{args.cache.data, T::Cache::type(args.cache.dtype)};
  const float2 factors = args.transform.normalizes() ? inverse_rms<Qkv>(args, query) : float2{};
  for (auto i = static_cast<int>(threadIdx.x); i < round_up(d, kPack); i += kThreads) {
    q[i] = 0;
    if (i >= d) break;
    if (p.queries > 1) {
      q[i] = element<Qkv>(args.qkv, query.offset + i) * p.scale;
      continue;
    }
    const Pack own = transformed<Qkv>(args, query, past, factors, i);
    q[i] = own[0] * p.scale;
    store(cache, query.keys + past * p.key_stride + i, 1, {{own[1]}});
    store(cache, query.values + past * p.key_stride + i, 1, {{own[2]}});
  }
  __syncthreads();
}

struct KeyRange {
  int64_t first;
  int64_t end;
};

__device__ KeyRange own_split(int64_t seen) {
  const int64_t share = (static_cast<unsigned>(seen) + gridDim.y - 1) / gridDim.y;
  return {blockIdx.y * share, min(seen, (blockIdx.y + 1) * share)};
}

/// Sends for the block's first keys and values, while the kernel before this one still runs. If
/// that writes the position, the wrong ones come, which does no harm.
__device__ void prefetch_split(const CachedAttention& args, const CachedAttention::Query& query) {
  constexpr int kCacheLine = 128;
  const int64_t past = args.positions ? max(0, __ldcv(args.positions + query.sequence)) : args.past;
  const KeyRange keys = own_split(min(past + 1, args.problem.keys));
  const int64_t key = keys.first + threadIdx.x;
  if (key >= keys.end) return;
  const int64_t size = args.cache.dtype == DType::fp32 ? 4 : 2;
  const char* row =
      static_cast<const char*>(args.cache.data) + key * args.problem.key_stride * size;
  for (int64_t at = 0; at < args.problem.head_size * size; at += kCacheLine) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + query.keys * size + at));
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + query.values * size + at));
  }
}

/// A query whose bias hides every key gives zeros.
__device__ float mean_of(float mixed, float weights) { return weights == 0 ? 0 : mixed / weights; }

struct RunningMix {
  __device__ void add(float score, const Pack& value) {
    const float higher = fmaxf(maximum, score);
    const float shrink = fast_exp2((maximum - higher) * kLog2E);
    const float weight = fast_exp2((score - higher) * kLog2E);
    mixed = mixed * shrink + value * weight;
    sum = sum * shrink + weight;
    maximum = higher;
  }

  float maximum = -FLT_MAX;
  float sum = 0;
  Pack mixed{};
};

template <class T>
__device__ float with_bias(const CachedAttention& args, const CachedAttention::Query& query,
                           int64_t key, float score) {
  return T::kMayHaveBias && args.bias ? score + args.bias_of(query, key) : score;
}

/// Over this block's split of the keys, of which `lanes` threads take one at a time.
template <class T>
__device__ RunningMix mix_own_keys(const CachedAttention& args, const CachedAttention::Query& query,
                                   int64_t seen, const float* q, int lanes) {
  using Access = T::Cache;
  const int64_t d = args.problem.head_size;
  const KeyRange split = own_split(seen);
  const int64_t end = split.end;
  const int groups = kThreads / lanes;
  const int own = static_cast<int>(threadIdx.x) % lanes * kPack;
  const int64_t column = blockIdx.z * kColumns + own;
  RunningMix running;
  for (int64_t first = split.first; first < end; first += groups * kKeysInFlight) {
    const auto key_of = [&](int i) { return first + i * groups + threadIdx.x / lanes; };
    const auto fetch_row = [&](int i, int64_t offset, int64_t at) {
      return fetch<Access>(args.cached(), offset + key_of(i) * args.problem.key_stride + at,
                           key_of(i) < end ? Access::valid(at, d) : 0);
    };
    RawPack values[kKeysInFlight];
    float scores[kKeysInFlight]{};
#pragma unroll
    for (int i = 0; i < kKeysInFlight; ++i) values[i] = fetch_row(i, query.values, column);
    for (int64_t at = own; at < d; at += kColumns) {
      RawPack keys[kKeysInFlight];
#pragma unroll
      for (int i = 0; i < kKeysInFlight; ++i) keys[i] = fetch_row(i, query.keys, at);
      const Pack part = generate([&](int i) { return q[at + i]; });
#pragma unroll
      for (int i = 0; i < kKeysInFlight; ++i) {
        scores[i] += total(part * unpack(keys[i], Access::type(args.cache.dtype)));
      }
    }
    for (int step = lanes / 2; step > 0; step /= 2) {
#pragma unroll
      // NOLINTNEXTLINE(modernize-loop-convert): it counts as the loops around it do
      for (int i = 0; i < kKeysInFlight; ++i) scores[i] += exchange(scores[i], step);
    }
#pragma unroll
    for (int i = 0; i < kKeysInFlight; ++i) {
      if (key_of(i) >= end) continue;
      running.add(with_bias<T>(args, query, key_of(i), scores[i]),
                  unpack(values[i], Access::type(args.cache.dtype)));
    }
  }
  return running;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    attend_to_cache(CachedAttention args, int lanes, Partials partials) {
  extern __shared__ float q[];
  __shared__ float of_warps[kThreads / kWarp][kColumns + 1];  // the last is the weights' sum
  const CachedAttention::Query query = args.query(blockIdx.x);
  if (args.problem.queries == 1) prefetch_split(args, query);
  await_earlier_kernels();
  const int64_t past = args.past_of(query.sequence);
  if (!args.has_room(past)) {
    report(args.bad_position, static_cast<int32_t>(past), args.most_past() + 1);
    return;
  }
  prepare<T>(args, query, past, q);
  const RunningMix own = mix_own_keys<T>(args, query, past + query.token + 1, q, lanes);

  const float maximum = row_max(own.maximum);
  const float shrink = fast_exp2((own.maximum - maximum) * kLog2E);
  Pack mixed = own.mixed * shrink;
  float sum = own.sum * shrink;
  for (int step = lanes; step < kWarp; step *= 2) {
    mixed = mixed + exchange(mixed, step);
    sum += exchange(sum, step);
  }
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  float* of_warp = of_warps[threadIdx.x / kWarp];
  for (int i = 0; i < kPack && lane < lanes; ++i) of_warp[lane * kPack + i] = mixed[i];
  if (lane == 0) of_warp[kColumns] = sum;
  __syncthreads();

  const int64_t d = args.problem.head_size;
  const int64_t column = blockIdx.z * kColumns + threadIdx.x;
  if (threadIdx.x >= kColumns || column >= d) return;
  float2 all{};
  for (const float* sums : of_warps) all = Add{}(all, {sums[threadIdx.x], sums[kColumns]});
  if (gridDim.y == 1) return store(args.y, blockIdx.x * d + column, 1, {{mean_of(all.x, all.y)}});
  const int64_t part = int64_t{blockIdx.x} * gridDim.y + blockIdx.y;
  partials.mixed[part * d + column] = all.x;
  if (column == 0) partials.totals[part] = {maximum, all.y};
}

__global__ void __launch_bounds__(kColumns)
    merge_splits(Output y, int64_t d, int splits, Partials partials) {
  await_earlier_kernels();
  const int64_t column = blockIdx.y * kColumns + threadIdx.x;
  if (column >= d) return;
  const int64_t first = int64_t{blockIdx.x} * splits;
  Exponentials all{-FLT_MAX, 0};
  float mixed = 0;
#pragma unroll 8
  for (int i = 0; i < splits; ++i) {
    const Exponentials part = partials.totals[first + i];
    const float higher = fmaxf(all.maximum, part.maximum);
    const float shrink = fast_exp2((all.maximum - higher) * kLog2E);
    const float weight = fast_exp2((part.maximum - higher) * kLog2E);
    mixed = mixed * shrink + partials.mixed[(first + i) * d + column] * weight;
    all = {higher, all.sum * shrink + part.sum * weight};
  }
  store(y, blockIdx.x * d + column, 1, {{mean_of(mixed, all.sum)}});
}

auto kernel_for(const CachedAttention& args) {
  using enum DType;
  if (!args.bias && are_whole_packs_of(fp32, args.problem.head_size, {args.cached()})) {
    if (args.qkv.dtype == bf16)
      return attend_to_cache<Types<WholePacksOf<bf16>, WholePacksOf<fp32>>>;
    if (args.qkv.dtype == fp16)
      return attend_to_cache<Types<WholePacksOf<fp16>, WholePacksOf<fp32>>>;
  }
  return attend_to_cache<Types<AnyPacks, AnyPacks>>;
}

int splits_of(const Cuda& cuda, const CachedAttention& args) {
  if (args.most_keys() <= kMostUnsplitKeys) return 1;
  return static_cast<int>(std::max<int64_t>(1, std::min(ceil_div(args.most_keys(), kKeysOfASplit),
                                                        cuda.multiprocessors / args.queries())));
}

void append(const Cuda& cuda, const CachedAttention& args) {
  const int64_t padded = round_up(args.problem.key_stride, kPack);
  for_each_pack(cuda, "append to cache", args.problem.batch * args.problem.queries * padded,
                [args, padded] __device__(int64_t index, int) {
                  const AttentionProblem& p = args.problem;
                  const int64_t token = index / padded;
                  const int64_t column = index % padded;
                  if (!args.has_room(args.past_of(token / p.queries))) return;
                  const int count = valid(column, p.key_stride);
                  store(args.cache, args.cache_row(token) + column, count,
                        load(args.qkv, token * p.query_stride + p.width() + column, count));
                });
}

}  // namespace

int64_t workspace_bytes(const Cuda& cuda, const CachedAttention& args) {
  const int splits = splits_of(cuda, args);
  if (splits == 1) return 0;
  return args.queries() * splits * (int64_t{sizeof(Exponentials)} + 4 * args.problem.head_size);
}

void run(const Cuda& cuda, const CachedAttention& args) {
  if (args.problem.queries > 1) append(cuda, args);
  const int64_t d = args.problem.head_size;
  const int splits = splits_of(cuda, args);
  const auto queries = static_cast<unsigned>(args.queries());
  const auto slices = static_cast<unsigned>(ceil_div(d, kColumns));
  const auto lanes = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(ceil_div(d, kPack), kWarp))));
  auto* totals = reinterpret_cast<Exponentials*>(cuda.workspace);
  const Partials partials =
      totals ? Partials{totals, reinterpret_cast<float*>(totals + args.queries() * splits)}
             : Partials{};
  start(cuda, "cached attention", kernel_for(args),
        {{queries, static_cast<unsigned>(splits), slices},
         kThreads,
         static_cast<int>(4 * round_up(d, kPack))},
        args, lanes, partials);
  if (splits == 1) return;
  start(cuda, "cached attention, splits", merge_splits, {{queries, slices}, kColumns}, args.y, d,
        splits, partials);
}

}  // namespace hs::kernels
