#pragma once

#include <cmath>

#include "kernels/kernel.h"
#include "kernels/random.h"

namespace hs::kernels {

/// Tells whether two tensors that never exist at once are the same, from a sample of their
/// elements.
struct SpotCheck {
  static constexpr int kSamples = 512;

  Input x;
  int64_t size;
  float* samples;
  /// If null, the samples are taken. Otherwise they are compared, and a difference is reported
  /// here.
  BadIndex* mismatch;

  HS_HOST_DEVICE int64_t place(int sample) const {
    return size <= kSamples ? sample % size : static_cast<int64_t>(random_bits(0, sample) % size);
  }

  /// By squared norms. It leaves room for a user's kernel that adds in no fixed order.
  HS_HOST_DEVICE static bool differ(float difference, float magnitude) {
    return difference > 1e-6F * magnitude;
  }

  /// An infinity or a NaN is the loss scaler's business, and must not hide the other samples.
  HS_HOST_DEVICE static float comparable(float value) { return std::isfinite(value) ? value : 0; }
};

void run(const Cpu&, const SpotCheck&);
void run(const Cuda&, const SpotCheck&);

}  // namespace hs::kernels
