// Counter-based random numbers: a value depends only on a key and its own index, so every back end
// draws the same ones, and backward redraws a dropout mask instead of storing it.
#pragma once

#include <cmath>

#include "kernels/kernel.h"

namespace hs::kernels {

/// Output number `index` of the SplitMix64 generator seeded with `key`.
HS_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
  return z ^ (z >> 31);
}

/// A standard normal value, by the Box-Muller transform.
HS_HOST_DEVICE inline float random_normal(uint64_t key, uint64_t index) {
  const uint64_t bits = random_bits(key, index);
  const float radius = static_cast<float>((bits >> 40) + 1) * 0x1p-24F;
  const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-24F;
  return std::sqrt(-2 * std::log(radius)) * std::cos(6.2831853F * turn);
}

/// A context's generator. It lives on the device, so a replayed graph advances it.
struct RandomState {
  uint64_t seed;
  uint64_t draws;
};

/// One op's share of the randomness. cuDNN reads the two fields as its seed and offset.
struct RandomKey {
  uint64_t key;
  uint64_t zero;
};

/// Two consecutive elements share a draw. A resumed checkpoint relies on these very masks.
class DropoutMask {
 public:
  static constexpr int kPerDraw = 2;

  /// A null `key` keeps everything.
  HS_HOST_DEVICE DropoutMask(const RandomKey* key, float rate)
      : key_(key ? key->key : 0),
        threshold_(key ? static_cast<uint32_t>(rate * 0x1p32F) : 0),
        kept_(key ? 1 / (1 - rate) : 1) {}

  /// What element `index` is multiplied by: 0 or 1 / (1 - rate).
  HS_HOST_DEVICE float operator()(int64_t index) const {
    if (threshold_ == 0) return kept_;
    return factor(draw(index), static_cast<int>(static_cast<uint64_t>(index) % kPerDraw));
  }

  /// The same in two steps, for neighbours.
  HS_HOST_DEVICE uint64_t draw(int64_t index) const {
    return random_bits(key_, static_cast<uint64_t>(index) / kPerDraw);
  }
  HS_HOST_DEVICE float factor(uint64_t bits, int place) const {
    return static_cast<uint32_t>(place == 0 ? bits : bits >> 32) >= threshold_ ? kept_ : 0;
  }

 private:
  uint64_t key_;
  uint32_t threshold_;
  float kept_;
};

struct DrawKey {
  RandomState* state;
  RandomKey* key;
  int rank;

  HS_HOST_DEVICE void operator()() const {
    *key = {.key = random_bits(random_bits(state->seed, rank), state->draws++) >> 1, .zero = 0};
  }
};

struct FillNormal {
  const RandomKey* key;
  Output y;
  int64_t size;
  float deviation;
};

/// y = x * mask: both the forward and the backward pass.
struct Dropout {
  const RandomKey* key;
  Input x;
  Output y;
  int64_t size;
  float rate;
};

inline void run(const Cpu& /*cpu*/, const DrawKey& draw) { draw(); }
void run(const Cpu&, const FillNormal&);
void run(const Cpu&, const Dropout&);
void run(const Cuda&, const DrawKey&);
void run(const Cuda&, const FillNormal&);
void run(const Cuda&, const Dropout&);

}  // namespace hs::kernels
