#include "kernels/cached_attention.h"

#include <cfloat>

#include "kernels/copy.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

enum Buffer : uint8_t { kOffsets, kQueries, kWidened, kWeights, kMixed, kBuffers };

/// Values are added so many at a time, since each update of a sum waits for the last to be stored.
constexpr int64_t kValuesAtOnce = 4;

/// Heads that share their keys are taken together, and so read them once, if that leaves the
/// threads enough tasks. It changes no result.
int64_t heads_of_a_task(const Cpu& cpu, const CachedAttention& args) {
  const int64_t group = args.problem.group();
  return args.queries() / group >= 2 * int64_t{cpu.threads} ? group : 1;
}

ThreadScratch scratch_for(const Cpu& cpu, const CachedAttention& args) {
  return {kBuffers, std::max(heads_of_a_task(cpu, args), kValuesAtOnce) *
                        std::max(args.most_keys(), args.problem.head_size)};
}

float as_float(float value) { return value; }
float as_float(uint16_t bits) { return from_bf16(bits); }

/// One head's keys or values, for the tokens that a query sees. A head is too short to be worth a
/// call that widens it, so bf16 is widened in registers. Any other Element is float.
template <class Element, class Size>
struct CachedHeads {
  const Element* operator[](int64_t token) const {
    if constexpr (std::is_same_v<Element, float>) {
      return load(first, offsets[token], size, widened + token % kValuesAtOnce * size);
    } else {
      return static_cast<const Element*>(first.data) + offsets[token];
    }
  }

  [[gnu::always_inline]] void fetch(int64_t token) const {
    if (token < tokens) prefetch(first, offsets[token], size);
  }

  template <int64_t Count>
  void add_to(float* sums, const float* weights, int64_t token) const {
    std::array<const Element*, Count> heads{};
    std::array<float, Count> factors{};
    for (int64_t i = 0; i < Count; ++i) {
      heads[i] = (*this)[token + i];
      factors[i] = weights[token + i];
    }
    each(size, [=](int64_t j) {
      float sum = sums[j];
#pragma GCC unroll 4
      for (int64_t i = 0; i < Count; ++i) sum += factors[i] * as_float(heads[i][j]);
      sums[j] = sum;
    });
  }

  Input first;
  const int64_t* offsets;
  int64_t tokens;
  Size size;
  float* widened;
};

void find_offsets(const CachePages& cache, int64_t sequence, KeyRange keys, int64_t* offsets) {
  for (int32_t key = keys.first; key < keys.end;) {
    const int32_t end = std::min(keys.end, (key / cache.page_size + 1) * cache.page_size);
    for (int64_t at = cache.offset(sequence, key); key < end; ++key, at += cache.token_stride)
      *offsets++ = at;
  }
}

/// Turns the query's products into weights, and returns the factor that makes their sum 1.
float weigh_keys(const CachedAttention& args, int64_t index, KeyRange seen, float* weights) {
  const int32_t count = seen.end - seen.first;
  scale(count, args.problem.scale, weights);
  if (args.bias) {
    const CachedAttention::Query query = args.query(index);
    for (int32_t i = 0; i < count; ++i) weights[i] += args.bias_of(query, seen.first + i);
  }
  // Finite, so that a query whose bias hides every key gives zeros.
  const float maximum = larger(-FLT_MAX, maximum_of(count, weights));
  const float total = exponentiate(count, weights, maximum, weights);
  return total == 0 ? 0 : 1 / total;
}

/// `heads` heads of one token from the query `first` on, against the keys and values that they see.
template <class Element, class Size>
void attend(const Cpu& cpu, const CachedAttention& args, int64_t first, int64_t heads, Size d) {
  const CachedAttention::Query query = args.query(first);
  const int32_t past = args.cache.length_of(query.sequence, args.added());
  if (past < 0) return;
  const KeyRange seen = args.seen_by(query.token, past);
  const int64_t count = seen.end - seen.first;
  const ThreadScratch scratch = scratch_for(cpu, args);
  auto* offsets = reinterpret_cast<int64_t*>(scratch.get(cpu, kOffsets));
  find_offsets(args.cache, query.sequence, seen, offsets);
  const auto heads_at = [&](int64_t column) {
    return CachedHeads<Element, Size>{advance(as_input(args.cache.data), query.key_column + column),
                                      offsets, count, d, scratch.get(cpu, kWidened)};
  };
  const auto keys = heads_at(0);
  const auto values = heads_at(args.problem.kv_width());

  const float* q = load(args.q, query.offset, heads * d, scratch.get(cpu, kQueries));
  float* weights = scratch.get(cpu, kWeights);
  for (int64_t i = 0; i < kRowsAhead; ++i) keys.fetch(i);
  for (int64_t i = 0; i < count; ++i) {
    keys.fetch(i + kRowsAhead);
    values.fetch(i);
    const Element* key = keys[i];
    for (int64_t h = 0; h < heads; ++h)
      weights[h * count + i] =
          sum_of(d, [=](int64_t j) { return q[h * d + j] * as_float(key[j]); });
  }

  float* mixed = scratch.get(cpu, kMixed);
  for (int64_t h = 0; h < heads; ++h, weights += count) {
    const float share = weigh_keys(args, first + h, seen, weights);
    std::fill_n(mixed, d, 0.0F);
    int64_t i = 0;
    for (; i + kValuesAtOnce <= count; i += kValuesAtOnce) {
      values.template add_to<kValuesAtOnce>(mixed, weights, i);
    }
    for (; i < count; ++i) values.template add_to<1>(mixed, weights, i);
    scale(d, share, mixed);
    store(args.y, (first + h) * d, d, mixed);
  }
}

template <class Element, class Size>
void attend_all(const Cpu& cpu, const CachedAttention& args, Size d) {
  const int64_t heads = heads_of_a_task(cpu, args);
  vectorized_for(cpu, args.queries() / heads, heads * args.most_keys() * d,
                 [&](int64_t task) { attend<Element>(cpu, args, task * heads, heads, d); });
}

/// The loops over a head of a usual size are unrolled.
template <class Element>
void attend_by_size(const Cpu& cpu, const CachedAttention& args) {
  const int64_t d = args.problem.head_size;
  if (d == 64) return attend_all<Element>(cpu, args, std::integral_constant<int64_t, 64>{});
  if (d == 128) return attend_all<Element>(cpu, args, std::integral_constant<int64_t, 128>{});
  attend_all<Element>(cpu, args, d);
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
  return scratch_for(cpu, args).bytes(cpu);
}

void run(const Cpu& cpu, const CachedAttention& args) {
  args.cache.data.dtype == DType::bf16 ? attend_by_size<uint16_t>(cpu, args)
                                       : attend_by_size<float>(cpu, args);
}

}  // namespace hs::kernels
