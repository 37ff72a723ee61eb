#include "kernels/cached_attention.h"

#include "kernels/copy.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

enum Buffer : uint8_t { kQuery, kRow, kWeights, kMixed, kBuffers };

ThreadScratch scratch_for(const CachedAttention& args) {
  return {kBuffers, std::max(args.most_keys(), args.shape.head_size)};
}

/// One head of one token, against the keys and values that it sees.
void attend(const Cpu& cpu, const CachedAttention& args, int64_t index) {
  const int64_t d = args.shape.head_size;
  const CachedAttention::Query query = args.query(index);
  const auto buffer = [&](Buffer which) { return scratch_for(args).get(cpu, which); };
  const auto row = [&, scratch = buffer(kRow)](int64_t first, int64_t token) {
    const int64_t offset = first + token * args.cache_width();
    if (token + kRowsAhead < query.seen) {
      prefetch(args.cached(), offset + kRowsAhead * args.cache_width(), d);
    }
    return load(args.cached(), offset, d, scratch);
  };
  const float* q = load(args.qkv, query.offset, d, buffer(kQuery));
  float* weights = buffer(kWeights);
  for (int64_t t = 0; t < query.seen; ++t) weights[t] = dot(d, q, row(query.keys, t));
  scale(query.seen, args.shape.scale(), weights);
  const float total = exponentiate(query.seen, weights, maximum_of(query.seen, weights), weights);

  float* mixed = buffer(kMixed);
  std::fill_n(mixed, d, 0.0F);
  for (int64_t t = 0; t < query.seen; ++t) {
    each(d, [mixed, weight = weights[t], value = row(query.values, t)](int64_t i) {
      mixed[i] += weight * value[i];
    });
  }
  scale(d, 1 / total, mixed);
  store(args.y, index * d, d, mixed);
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const CachedAttention& args) {
  return scratch_for(args).bytes(cpu);
}

void run(const Cpu& cpu, const CachedAttention& given) {
  CachedAttention args = given;
  if (args.position) args.past = *args.position;
  if (args.position && (args.past < 0 || args.past >= args.capacity)) {
    *args.bad_position = {*args.position, static_cast<int32_t>(args.capacity - 1)};
    return;
  }
  const QkvShape& s = args.shape;
  for (int64_t token = 0; token < s.tokens(); ++token) {
    run(cpu, Convert{advance(args.qkv, token * s.packed_width() + s.width()),
                     advance(args.cache, args.cache_row(token)), args.cache_width()});
  }
  vectorized_for(cpu, args.queries(), (args.past + s.length) * s.head_size,
                 [&](int64_t index) { attend(cpu, args, index); });
}

}  // namespace hs::kernels
