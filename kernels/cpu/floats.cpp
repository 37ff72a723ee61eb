#include "kernels/cpu/floats.h"

#include <Eigen/Core>
#include <algorithm>

#include "kernels/cpu/parallel.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace hs::kernels::cpu {
namespace {

void widen_fp16(const Eigen::half* from, int64_t count, float* to) {
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
#endif
  for (; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

void narrow_fp16(const float* from, int64_t count, Eigen::half* to) {
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
#endif
  for (; i < count; ++i) to[i] = Eigen::half(from[i]);
}

// Spelled out, these loops vectorize; Eigen's casts do not.
void widen_bf16(const uint16_t* from, int64_t count, float* to) {
  vectorized([=] { each(count, [=](int64_t i) { to[i] = from_bf16(from[i]); }); });
}

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t nearest_even = bits + 0x7FFF + ((bits >> 16) & 1);
  return static_cast<uint16_t>((std::isnan(value) ? 0x7FC00000 : nearest_even) >> 16);
}

void narrow_bf16(const float* from, int64_t count, uint16_t* to) {
  vectorized([=] { each(count, [=](int64_t i) { to[i] = to_bf16(from[i]); }); });
}

void overwrite(Output to, int64_t offset, int64_t count, const float* values) {
  if (to.dtype == DType::fp16) {
    narrow_fp16(values, count, static_cast<Eigen::half*>(to.data) + offset);
  } else if (to.dtype == DType::bf16) {
    narrow_bf16(values, count, static_cast<uint16_t*>(to.data) + offset);
  } else {
    std::copy_n(values, count, static_cast<float*>(to.data) + offset);
  }
}

}  // namespace

void widen(Input from, int64_t offset, int64_t count, float* to) {
  if (from.dtype == DType::fp16) {
    widen_fp16(static_cast<const Eigen::half*>(from.data) + offset, count, to);
  } else if (from.dtype == DType::bf16) {
    widen_bf16(static_cast<const uint16_t*>(from.data) + offset, count, to);
  } else {
    std::copy_n(static_cast<const float*>(from.data) + offset, count, to);
  }
}

void store(Output to, int64_t offset, int64_t count, const float* values) {
  if (!to.data) return;
  if (!to.accumulate) {
    overwrite(to, offset, count, values);
    return;
  }
  Run total;
  for (int64_t done = 0; done < count; done += kRunSize) {
    const int64_t size = std::min(kRunSize, count - done);
    const float* before = load({to.data, to.dtype}, offset + done, size, total.data());
    for (int64_t i = 0; i < size; ++i) total[i] = before[i] + values[done + i];
    overwrite(to, offset + done, size, total.data());
  }
}

}  // namespace hs::kernels::cpu
