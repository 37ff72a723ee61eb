// Cached attention for any type and head size. A block takes one query. A few lanes of a warp take
// each key, a pack to a lane, and keep a running softmax.
#include <bit>

#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/split_keys.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kKeysInFlight = 4;
constexpr int kKeysOfASplit = 64;
/// The elements of a head that one block mixes. A wider head takes several.
constexpr int kColumns = kWarp * kPack;

/// Over this block's split of the keys, of which `lanes` threads take one at a time.
__device__ Mix mix_own_keys(const CachedAttention& args, const CachedAttention::Query& query,
                            KeyRange seen, int lanes) {
  const int64_t d = args.problem.head_size;
  const Input cached{args.cache.data.data, args.cache.data.dtype};
  const int groups = kThreads / lanes;
  const int own = static_cast<int>(threadIdx.x) % lanes * kPack;
  const int64_t column = blockIdx.z * kColumns + own;
  const int step = groups * kKeysInFlight;
  Mix mix;
  for (int first = seen.first + static_cast<int>(blockIdx.y) * step; first < seen.end;
       first += static_cast<int>(gridDim.y) * step) {
    const auto key_of = [&](int i) {
      return first + i * groups + static_cast<int>(threadIdx.x) / lanes;
    };
    int64_t rows[kKeysInFlight];
    RawPack values[kKeysInFlight];
    float scores[kKeysInFlight]{};
#pragma unroll
    for (int i = 0; i < kKeysInFlight; ++i) {
      rows[i] = args.cache.offset(query.sequence, min(key_of(i), seen.end - 1)) + query.key_column;
      values[i] = fetch(cached, rows[i] + args.problem.kv_width() + column, valid(column, d));
    }
    for (int64_t at = own; at < d; at += kColumns) {
      const Pack q = load(args.q, query.offset + at, valid(at, d));
#pragma unroll
      for (int i = 0; i < kKeysInFlight; ++i) {
        scores[i] += total(q * load(cached, rows[i] + at, valid(at, d)));
      }
    }
#pragma unroll
    for (int i = 0; i < kKeysInFlight; ++i) {
      for (int apart = lanes / 2; apart > 0; apart /= 2) scores[i] += exchange(scores[i], apart);
      if (key_of(i) >= seen.end) continue;
      const float bias = args.bias ? args.bias_of(query, key_of(i)) : 0;
      mix.add({unpack(values[i], cached.dtype), {scores[i] * args.problem.scale + bias, 1}});
    }
  }
  return mix;
}

/// Of all the lanes that are a multiple of `lanes` apart.
__device__ Mix merged_in_warp(Mix mix, int lanes) {
  for (int apart = lanes; apart < kWarp; apart *= 2) {
    mix.add({exchange(mix.values, apart),
             {exchange(mix.total.maximum, apart), exchange(mix.total.sum, apart)}});
  }
  return mix;
}

__global__ void __launch_bounds__(kThreads)
    attend_to_cache(CachedAttention args, int lanes, SplitResults results) {
  __shared__ Pack values[kWarps][kWarp];
  __shared__ Exponentials totals[kWarps];
  await_earlier_kernels();
  const CachedAttention::Query query = args.query(blockIdx.x);
  const int32_t past = args.cache.length_of(query.sequence, args.added());
  if (past < 0) return;
  const Mix own =
      merged_in_warp(mix_own_keys(args, query, args.seen_by(query.token, past), lanes), lanes);
  values[threadIdx.x / kWarp][threadIdx.x % kWarp] = own.values;
  if (threadIdx.x % kWarp == 0) totals[threadIdx.x / kWarp] = own.total;
  __syncthreads();

  const auto column = static_cast<int>(blockIdx.z * kColumns + threadIdx.x * kPack);
  if (threadIdx.x >= kWarp || column >= args.problem.head_size) return;
  Mix all;
  for (int warp = 0; warp < kWarps; ++warp) all.add({values[warp][threadIdx.x], totals[warp]});
  results.put(blockIdx.x, column, all);
}

__global__ void __launch_bounds__(kThreads) merge_splits(SplitResults results) {
  await_earlier_kernels();
  results.merge_pack(int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp);
}

int splits_of(const Cuda& cuda, const CachedAttention& args) {
  const int64_t to_fill = 4 * cuda.multiprocessors / args.queries();
  return static_cast<int>(
      std::max<int64_t>(1, std::min(ceil_div(args.most_seen(), kKeysOfASplit), to_fill)));
}

}  // namespace

__device__ void SplitResults::merge_pack(int64_t index) const {
  if (index >= queries_ * packs_) return;
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  Mix mix;
  for (int split = lane; split < splits_; split += kWarp) mix.add(parts_[index * splits_ + split]);
  mix = merged_in_warp(mix, 1);
  const auto pack = static_cast<int>(index);  // there are few, or the keys would not be split
  if (lane == 0) finish<AnyPacks>(pack / packs_, pack % packs_ * kPack, mix);
}

void SplitResults::merge(const Cuda& cuda) const {
  if (splits_ == 1) return;
  const auto blocks = static_cast<unsigned>(ceil_div(queries_ * packs_, kWarps));
  start(cuda, "cached attention, splits", merge_splits, {blocks, kThreads}, *this);
}

void run(const Cuda& cuda, const AppendToCache& args) {
  const int64_t padded = round_up(args.cache.token_stride, kPack);
  for_each_pack(cuda, "append to cache", args.batch * args.length * padded,
                [args, padded] __device__(int64_t index, int) {
                  const int64_t token = index / padded;
                  const int64_t column = index % padded;
                  const int64_t sequence = token / args.length;
                  const int32_t past = args.cache.length_of(sequence, args.length);
                  if (past < 0) return;
                  const auto position = past + static_cast<int32_t>(token % args.length);
                  const int count = valid(column, args.cache.token_stride);
                  store(args.cache.data, args.cache.offset(sequence, position) + column, count,
                        load(args.x, token * args.stride + column, count));
                });
}

int64_t workspace_bytes(const Cuda& cuda, const CachedAttention& args) {
  return SplitResults::bytes(args, splits_of(cuda, args));
}

void run(const Cuda& cuda, const CachedAttention& args) {
  const int64_t d = args.problem.head_size;
  const int splits = splits_of(cuda, args);
  const dim3 blocks{static_cast<unsigned>(args.queries()), static_cast<unsigned>(splits),
                    static_cast<unsigned>(ceil_div(d, kColumns))};
  const auto lanes = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(ceil_div(d, kPack), kWarp))));
  const SplitResults results{cuda, args, splits};
  start(cuda, "cached attention", attend_to_cache, {blocks, kThreads}, args, lanes, results);
  results.merge(cuda);
}

}  // namespace hs::kernels
