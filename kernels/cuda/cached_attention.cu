// Generation has one query a head, which would leave 63 rows of a tile idle. Here a block takes one
// query: its threads share out the keys to score them, and then the values to mix them.
#include "kernels/cached_attention.h"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) attend_to_cache(CachedAttention args, float* scratch) {
  await_earlier_kernels();
  const int64_t d = args.shape.head_size;
  const CachedAttention::Query query = args.query(blockIdx.x);
  // A thread reads back only the weights that it wrote.
  float* weights = scratch + blockIdx.x * args.most_keys();
  const auto for_own_keys = [&](const auto& body) {
    for (int64_t t = threadIdx.x; t < query.seen; t += kThreads) body(t, t * args.cache_width());
  };

  float maximum = -FLT_MAX;
  for_own_keys([&](int64_t t, int64_t row) {
    float dot = 0;
    for (int64_t column = 0; column < d; column += kPack) {
      dot += total(load(args.qkv, query.offset + column, valid(column, d)) *
                   load(args.cached(), query.keys + row + column, valid(column, d)));
    }
    weights[t] = dot * args.shape.scale();
    maximum = fmaxf(maximum, weights[t]);
  });
  maximum = row_max(maximum);
  float sum = 0;
  for_own_keys([&](int64_t t, int64_t /*row*/) {
    weights[t] = __expf(weights[t] - maximum);
    sum += weights[t];
  });
  sum = row_sum(sum);

  for (int64_t column = 0; column < d; column += kPack) {
    const int count = valid(column, d);
    Pack own{};
    for_own_keys([&](int64_t t, int64_t row) {
      own = own + load(args.cached(), query.values + row + column, count) * weights[t];
    });
    const Pack mixed = generate([&](int i) { return row_sum(own[i]) / sum; });
    if (threadIdx.x == 0) store(args.y, blockIdx.x * d + column, count, mixed);
  }
}

}  // namespace

int64_t workspace_bytes(const Cuda& /*cuda*/, const CachedAttention& args) {
  return args.queries() * args.most_keys() * 4;
}

void run(const Cuda& cuda, const CachedAttention& args) {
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
  start(cuda, "cached attention", attend_to_cache,
        {static_cast<unsigned>(args.queries()), kThreads}, args,
        reinterpret_cast<float*>(cuda.workspace));
}

}  // namespace hs::kernels
