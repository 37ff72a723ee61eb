#include "kernels/cached_attention.h"

#include "kernels/copy.h"
#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

enum Buffer : uint8_t { kQuery, kRow, kWeights, kMixed, kBuffers };

ThreadScratch scratch_for(const CachedAttention& args) {
  return {kBuffers, std::max(args.most_keys(), args.shape.head_size)};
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
  const int64_t d = s.head_size;
  parallel_for(cpu, args.queries(), (args.past + s.length) * d, [&](int64_t index) {
    const auto buffer = [&](Buffer which) { return scratch_for(args).get(cpu, which); };
    const auto row = [&](int64_t first, int64_t token) {
      return load_array(args.cached(), first + token * args.cache_width(), d, buffer(kRow));
    };
    const CachedAttention::Query query = args.query(index);
    const ConstArray q = load_array(args.qkv, query.offset, d, buffer(kQuery));
    Array weights{buffer(kWeights), query.seen};
    for (int64_t t = 0; t < query.seen; ++t) weights[t] = (q * row(query.keys, t)).sum();
    shifted_exp(weights * s.scale(), weights);
    weights /= weights.sum();

    Array mixed{buffer(kMixed), d};
    mixed.setZero();
    for (int64_t t = 0; t < query.seen; ++t) mixed += weights[t] * row(query.values, t);
    store(args.y, index * d, d, mixed.data());
  });
}

}  // namespace hs::kernels
