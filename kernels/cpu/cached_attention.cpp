#include "kernels/cached_attention.h"

#include <cfloat>

#include "kernels/copy.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

enum Buffer : uint8_t { kQuery, kRow, kWeights, kMixed, kBuffers };

ThreadScratch scratch_for(const CachedAttention& args) {
  return {kBuffers, std::max(args.most_keys(), args.problem.head_size)};
}

/// One head of one token, against the keys and values that it sees.
void attend(const Cpu& cpu, const CachedAttention& args, int64_t index) {
  const int64_t d = args.problem.head_size;
  const CachedAttention::Query query = args.query(index);
  const int64_t seen = args.past_of(query.sequence) + query.token + 1;
  const auto buffer = [&](Buffer which) { return scratch_for(args).get(cpu, which); };
  const auto row = [&, scratch = buffer(kRow)](int64_t first, int64_t token) {
    const int64_t offset = first + token * args.problem.key_stride;
    if (token + kRowsAhead < seen) {
      prefetch(args.cached(), offset + kRowsAhead * args.problem.key_stride, d);
    }
    return load(args.cached(), offset, d, scratch);
  };
  const float* q = load(args.qkv, query.offset, d, buffer(kQuery));
  float* weights = buffer(kWeights);
  for (int64_t t = 0; t < seen; ++t) weights[t] = dot(d, q, row(query.keys, t));
  scale(seen, args.problem.scale, weights);
  for (int64_t t = 0; t < seen && args.bias; ++t) weights[t] += args.bias_of(query, t);
  // Finite, so that a query whose bias hides every key gives zeros.
  const float maximum = larger(-FLT_MAX, maximum_of(seen, weights));
  const float total = exponentiate(seen, weights, maximum, weights);

  float* mixed = buffer(kMixed);
  std::fill_n(mixed, d, 0.0F);
  for (int64_t t = 0; t < seen; ++t) {
    each(d, [mixed, weight = weights[t], value = row(query.values, t)](int64_t i) {
      mixed[i] += weight * value[i];
    });
  }
  scale(d, total == 0 ? 0 : 1 / total, mixed);
  store(args.y, index * d, d, mixed);
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const CachedAttention& args) {
  return scratch_for(args).bytes(cpu);
}

void run(const Cpu& cpu, const CachedAttention& args) {
  const AttentionProblem& p = args.problem;
  for (int64_t token = 0; token < p.batch * p.queries; ++token) {
    if (const int64_t past = args.past_of(token / p.queries); !args.has_room(past)) {
      *args.bad_position = {static_cast<int32_t>(past), static_cast<int32_t>(args.most_past())};
      return;
    }
    run(cpu, Convert{advance(args.qkv, token * p.query_stride + p.width()),
                     advance(args.cache, args.cache_row(token)), p.key_stride});
  }
  vectorized_for(cpu, args.queries(), (args.past_of(0) + p.queries) * p.head_size,
                 [&](int64_t index) { attend(cpu, args, index); });
}

}  // namespace hs::kernels
