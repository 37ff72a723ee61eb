// Loops that the compiler turns into vector code: for the build's own instruction set, and again
// for AVX-512, which is taken at run time where the processor has it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>

#include "kernels/cpu/processor.h"

#ifdef __x86_64__
#define HS_AVX512 gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma")
#else
#define HS_AVX512
#endif

namespace hs::kernels::cpu {

/// Only what is inlined gets a function's instruction set, hence `flatten`.
template <class Body>
[[gnu::flatten, HS_AVX512]] void with_avx512(const Body& body) {
  body();
}

template <class Body>
void vectorized(const Body& body) {
  if (has_avx512()) {
    with_avx512(body);
  } else {
    body();
  }
}

/// Calls `body(i)` for i below `count`. No call may read what another writes.
template <class Body>
[[gnu::always_inline]] inline void each(int64_t count, Body body) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) body(i);
}

inline void add(int64_t count, const float* terms, float* to) {
  each(count, [=](int64_t i) { to[i] += terms[i]; });
}

inline void multiply(int64_t count, const float* factors, float* to) {
  each(count, [=](int64_t i) { to[i] *= factors[i]; });
}

inline void scale(int64_t count, float factor, float* to) {
  each(count, [=](int64_t i) { to[i] *= factor; });
}

/// Combines `term(i)` for i below `count`. The order is fixed here, and not left to the compiler,
/// so that the result depends on neither the alignment nor the width of a vector.
template <class Term, class Combine>
[[gnu::always_inline]] inline float reduce(int64_t count, float identity, Term term,
                                           Combine combine) {
  constexpr int64_t kLanes = 32;
  std::array<float, kLanes> lanes;
  each(kLanes, [&](int64_t lane) { lanes[lane] = identity; });
  int64_t done = 0;
  const auto add_terms = [&](int64_t lane) {
    lanes[lane] = combine(lanes[lane], term(done + lane));
  };
  for (; done + kLanes <= count; done += kLanes) each(kLanes, add_terms);
  each(count - done, add_terms);
#pragma GCC unroll 5
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
    each(half, [&](int64_t lane) { lanes[lane] = combine(lanes[lane], lanes[lane + half]); });
  }
  return lanes[0];
}

template <class Term>
[[gnu::always_inline]] inline float sum_of(int64_t count, Term term) {
  return reduce(count, 0, term, std::plus<float>{});
}

inline float sum(int64_t count, const float* x) {
  return sum_of(count, [=](int64_t i) { return x[i]; });
}

inline float dot(int64_t count, const float* a, const float* b) {
  return sum_of(count, [=](int64_t i) { return a[i] * b[i]; });
}

/// By value, since std::max's references keep loops from vectorizing. A NaN in `b` is passed over.
inline float larger(float a, float b) { return b > a ? b : a; }

inline float maximum_of(int64_t count, const float* x) {
  return reduce(
      count, -INFINITY, [x](int64_t i) { return x[i]; },
      [](float a, float b) { return larger(a, b); });
}

/// exp(x) to about one unit in the last place, for x up to 88. It is zero where the true value
/// nears the denormals, which are slow, and NaN for NaN.
[[gnu::always_inline]] inline float exponential(float x) {
  constexpr float kUnderflow = -87;
  constexpr float kLog2E = 1.44269504F;
  // ln 2 in two parts, of which the first is short enough to be multiplied exactly.
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  // Adding this rounds to an integer, and leaves that, with an exponent's bias, in the lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;

  // x = n ln 2 + r, so exp(x) = 2^n exp(r), and r is small enough for Taylor's series.
  const float bounded = larger(x, kUnderflow);
  const float rounded = bounded * kLog2E + kRounder;
  const float n = rounded - kRounder;
  const float r = (bounded - n * kLn2High) - n * kLn2Low;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const float power = std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) << 23);
  return x < kUnderflow ? 0 : series * power;
}

[[gnu::always_inline]] inline float sigmoid(float x) {
  const float small = exponential(-std::abs(x));  // which cannot overflow
  return (x < 0 ? small : 1) / (1 + small);
}

/// Writes exp(x - shift) to `to`, which may be `x`, and returns their sum.
inline float exponentiate(int64_t count, const float* x, float shift, float* to) {
  each(count, [=](int64_t i) { to[i] = exponential(x[i] - shift); });
  return sum(count, to);
}

}  // namespace hs::kernels::cpu
