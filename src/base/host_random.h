#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/random.h"

namespace hs {

/// Keeps the streams that share a seed apart. The device's is 0.
enum class RandomUse : uint8_t { data_order = 1, synthetic_data, sampling, split };

/// Random numbers that are the same with every standard library, unlike those of <random>.
class HostRandom {
 public:
  HostRandom(uint64_t seed, RandomUse use, uint64_t stream = 0)
      : key_(kernels::random_bits(kernels::random_bits(seed, static_cast<uint64_t>(use)), stream)) {
  }

  uint64_t bits() { return kernels::random_bits(key_, drawn_++); }
  /// At least 0 and under 1.
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  int64_t below(int64_t limit) {
    return static_cast<int64_t>(bits() % static_cast<uint64_t>(limit));
  }
  /// The numbers from 0 to `count` - 1, in any order.
  std::vector<int64_t> permutation(int64_t count) {
    std::vector<int64_t> order(count);
    for (int64_t i = 0; i < count; ++i) {
      order[i] = i;
      std::swap(order[i], order[below(i + 1)]);
    }
    return order;
  }

 private:
  uint64_t key_;
  uint64_t drawn_ = 0;
};

}  // namespace hs
