// Generation has one query a head, which would leave 63 rows of a tile idle. Here a block takes one
// query. A few lanes of a warp take each key, a pack to a lane, and keep a running softmax. A long
// cache is split among blocks, whose results a second kernel merges.
#include <bit>

#include "kernels/cached_attention.h"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 512;
constexpr int kKeysInFlight = 4;
constexpr int kKeysOfASplit = 1024;
/// The elements of a head that one block mixes. A wider head takes several.
constexpr int kColumns = kWarp * kPack;

/// What the blocks of a split cache leave: [queries, splits], and the same times the head size.
struct Partials {
  Exponentials* totals;
  float* mixed;
};

/// Element `i` of the head at `offset` in qkv, rounded as a separate `rope` would leave it.
__device__ float rotated(const CachedAttention& args, int64_t offset, int i) {
  const float own = load(args.qkv, offset + i, 1)[0];
  if (!args.rotates) return own;
  const auto half = static_cast<int>(args.shape.head_size / 2);
  const bool is_first = i < half;
  const float other = load(args.qkv, offset + (is_first ? i + half : i - half), 1)[0];
  float sine = 0;
  float cosine = 0;
  sincosf(static_cast<float>(args.past) * args.frequencies(is_first ? i : i - half), &sine,
          &cosine);
  const Pack value{{own * cosine + other * (is_first ? -sine : sine)}};
  return unpack(repack(value, args.qkv.dtype), args.qkv.dtype)[0];
}

/// Fills `q` with the scaled query, in whole packs. For a lone token it appends the key and value
/// too, which saves a launch: each block that will read them writes the same numbers.
__device__ void prepare(const CachedAttention& args, const CachedAttention::Query& query,
                        float* q) {
  const QkvShape& s = args.shape;
  const int64_t row = args.past * args.cache_width();
  const int64_t key = blockIdx.x / static_cast<unsigned>(s.heads) * s.packed_width() + s.width() +
                      blockIdx.x % static_cast<unsigned>(s.heads) / s.group() * s.head_size;
  for (auto i = static_cast<int>(threadIdx.x); i < round_up(s.head_size, kPack); i += kThreads) {
    if (i >= s.head_size) {
      q[i] = 0;
    } else if (s.length > 1) {
      q[i] = rotated(args, query.offset, i) * s.scale();
    } else {
      const Pack value = load(args.qkv, key + s.kv_width() + i, 1);
      const Pack own_key{{rotated(args, key, i)}};
      q[i] = rotated(args, query.offset, i) * s.scale();
      store(args.cache, query.keys + row + i, 1, own_key);
      store(args.cache, query.values + row + i, 1, value);
    }
  }
  __syncthreads();
}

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

/// Over this block's split of the keys, of which `lanes` threads take one at a time.
__device__ RunningMix mix_own_keys(const CachedAttention& args, const CachedAttention::Query& query,
                                   const float* q, int lanes) {
  const int64_t d = args.shape.head_size;
  const int64_t share = (static_cast<unsigned>(query.seen) + gridDim.y - 1) / gridDim.y;
  const int64_t end = min(query.seen, (blockIdx.y + 1) * share);
  const int groups = kThreads / lanes;
  const int own = static_cast<int>(threadIdx.x) % lanes * kPack;
  const int64_t column = blockIdx.z * kColumns + own;
  RunningMix running;
  for (int64_t first = blockIdx.y * share; first < end; first += groups * kKeysInFlight) {
    const auto key_of = [&](int i) { return first + i * groups + threadIdx.x / lanes; };
    const auto fetch_row = [&](int i, int64_t offset, int64_t at) {
      return fetch(args.cached(), offset + key_of(i) * args.cache_width() + at,
                   key_of(i) < end ? valid(at, d) : 0);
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
        scores[i] += total(part * unpack(keys[i], args.cache.dtype));
      }
    }
    for (int step = lanes / 2; step > 0; step /= 2) {
#pragma unroll
      for (int i = 0; i < kKeysInFlight; ++i) scores[i] += exchange(scores[i], step);
    }
#pragma unroll
    for (int i = 0; i < kKeysInFlight; ++i) {
      if (key_of(i) < end) running.add(scores[i], unpack(values[i], args.cache.dtype));
    }
  }
  return running;
}

__global__ void __launch_bounds__(kThreads)
    attend_to_cache(CachedAttention args, int lanes, Partials partials) {
  extern __shared__ float q[];
  __shared__ float of_warps[kThreads / kWarp][kColumns + 1];  // the last is the weights' sum
  await_earlier_kernels();
  if (args.position) args.past = *args.position;
  if (args.past < 0 || args.past >= args.capacity) {
    report(args.bad_position, static_cast<int32_t>(args.past), args.capacity);
    return;
  }
  const CachedAttention::Query query = args.query(blockIdx.x);
  prepare(args, query, q);
  const RunningMix own = mix_own_keys(args, query, q, lanes);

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

  const int64_t d = args.shape.head_size;
  const int64_t column = blockIdx.z * kColumns + threadIdx.x;
  if (threadIdx.x >= kColumns || column >= d) return;
  float2 all{};
  for (const float* sums : of_warps) all = Add{}(all, {sums[threadIdx.x], sums[kColumns]});
  if (gridDim.y == 1) return store(args.y, blockIdx.x * d + column, 1, {{all.x / all.y}});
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
  float maximum = -FLT_MAX;
  for (int i = 0; i < splits; ++i) maximum = fmaxf(maximum, partials.totals[first + i].maximum);
  float mixed = 0;
  float sum = 0;
  for (int64_t part = first; part < first + splits; ++part) {
    const float shrink = fast_exp2((partials.totals[part].maximum - maximum) * kLog2E);
    mixed += partials.mixed[part * d + column] * shrink;
    sum += partials.totals[part].sum * shrink;
  }
  store(y, blockIdx.x * d + column, 1, {{mixed / sum}});
}

int splits_of(const Cuda& cuda, const CachedAttention& args) {
  return static_cast<int>(std::max<int64_t>(1, std::min(ceil_div(args.most_keys(), kKeysOfASplit),
                                                        cuda.multiprocessors / args.queries())));
}

void append(const Cuda& cuda, const CachedAttention& args) {
  const int64_t padded = round_up(args.cache_width(), kPack);
  for_each_pack(cuda, "append to cache", args.shape.tokens() * padded,
                [args, padded] __device__(int64_t index, int) {
                  const int64_t token = index / padded;
                  const int64_t column = index % padded;
                  const int count = valid(column, args.cache_width());
                  const int64_t keys = token * args.shape.packed_width() + args.shape.width();
                  store(args.cache, args.cache_row(token) + column, count,
                        load(args.qkv, keys + column, count));
                });
}

}  // namespace

int64_t workspace_bytes(const Cuda& cuda, const CachedAttention& args) {
  const int splits = splits_of(cuda, args);
  if (splits == 1) return 0;
  return args.queries() * splits * (int64_t{sizeof(Exponentials)} + 4 * args.shape.head_size);
}

void run(const Cuda& cuda, const CachedAttention& args) {
  if (args.shape.length > 1) append(cuda, args);
  const int64_t d = args.shape.head_size;
  const int splits = splits_of(cuda, args);
  const auto queries = static_cast<unsigned>(args.queries());
  const auto slices = static_cast<unsigned>(ceil_div(d, kColumns));
  const auto lanes = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(ceil_div(d, kPack), kWarp))));
  auto* totals = reinterpret_cast<Exponentials*>(cuda.workspace);
  const Partials partials =
      totals ? Partials{totals, reinterpret_cast<float*>(totals + args.queries() * splits)}
             : Partials{};
  start(cuda, "cached attention", attend_to_cache,
        {{queries, static_cast<unsigned>(splits), slices},
         kThreads,
         static_cast<int>(4 * round_up(d, kPack))},
        args, lanes, partials);
  if (splits == 1) return;
  start(cuda, "cached attention, splits", merge_splits, {{queries, slices}, kColumns}, args.y, d,
        splits, partials);
}

}  // namespace hs::kernels
