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

/// Gives `body` a function from an index to that element of a run. A head is too short to be worth
/// a call that widens it, so bf16 is widened in registers.
template <class Body>
void with_elements(Input from, int64_t offset, int64_t count, float* scratch, const Body& body) {
  if (from.dtype == DType::bf16) {
    return body([bits = static_cast<const uint16_t*>(from.data) + offset](int64_t i) {
      return from_bf16(bits[i]);
    });
  }
  body([values = load(from, offset, count, scratch)](int64_t i) { return values[i]; });
}

/// One head of one token, against the keys and values that it sees.
void attend(const Cpu& cpu, const CachedAttention& args, int64_t index) {
  const CachePages& cache = args.cache;
  const int64_t d = args.problem.head_size;
  const CachedAttention::Query query = args.query(index);
  const int32_t past = cache.length_of(query.sequence, args.added());
  if (past < 0) return;
  const KeyRange seen = args.seen_by(query.token, past);
  const int64_t count = seen.end - seen.first;
  const auto buffer = [&](Buffer which) { return scratch_for(args).get(cpu, which); };
  const auto for_each_row = [&, scratch = buffer(kRow)](int64_t column, const auto& body) {
    const Input rows = advance(as_input(cache.data), query.key_column + column);
    for (int32_t key = seen.first; key < seen.end;) {
      const int32_t end = std::min(seen.end, (key / cache.page_size + 1) * cache.page_size);
      for (int64_t at = cache.offset(query.sequence, key); key < end; at += cache.token_stride) {
        if (key + kRowsAhead < end) prefetch(rows, at + kRowsAhead * cache.token_stride, d);
        with_elements(rows, at, d, scratch,
                      [&](const auto& element) { body(key - seen.first, element); });
        ++key;
      }
    }
  };

  const float* q = load(args.q, query.offset, d, buffer(kQuery));
  float* weights = buffer(kWeights);
  for_each_row(0, [&](int32_t i, const auto& key) {
    weights[i] = sum_of(d, [=](int64_t j) { return q[j] * key(j); });
  });
  scale(count, args.problem.scale, weights);
  for (int32_t i = 0; i < count && args.bias; ++i)
    weights[i] += args.bias_of(query, seen.first + i);
  // Finite, so that a query whose bias hides every key gives zeros.
  const float maximum = larger(-FLT_MAX, maximum_of(count, weights));
  const float total = exponentiate(count, weights, maximum, weights);

  float* mixed = buffer(kMixed);
  std::fill_n(mixed, d, 0.0F);
  for_each_row(args.problem.kv_width(), [&](int32_t i, const auto& value) {
    each(d, [mixed, weight = weights[i], value](int64_t j) { mixed[j] += weight * value(j); });
  });
  scale(d, total == 0 ? 0 : 1 / total, mixed);
  store(args.y, index * d, d, mixed);
}

}  // namespace

void run(const Cpu& cpu, const AppendToCache& args) {
  const CachePages& cache = args.cache;
  // In order, since sequences that only pad a batch share a page.
  for (int64_t token = 0; token < args.batch * args.length; ++token) {
    const int64_t sequence = token / args.length;
    const int32_t past = cache.length_of(sequence, args.length);
    if (past < 0) return;
    const int64_t to = cache.offset(sequence, past + static_cast<int32_t>(token % args.length));
    run(cpu,
        Convert{advance(args.x, token * args.stride), advance(cache.data, to), cache.token_stride});
  }
}

int64_t workspace_bytes(const Cpu& cpu, const CachedAttention& args) {
  return scratch_for(args).bytes(cpu);
}

void run(const Cpu& cpu, const CachedAttention& args) {
  vectorized_for(cpu, args.queries(), args.most_keys() * args.problem.head_size,
                 [&](int64_t index) { attend(cpu, args, index); });
}

}  // namespace hs::kernels
