#pragma once

#include <omp.h>

#include <algorithm>
#include <array>

#include "kernels/cpu/vectors.h"
#include "kernels/kernel.h"

namespace hs::kernels::cpu {

/// Calls `body(i)` for i below `count`. `cost` is roughly the elements that one call touches:
/// little work is not worth waking the threads for.
template <class Body>
void parallel_for(const Cpu& cpu, int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kWorthThreads = 16384;
#pragma omp parallel for schedule(static) \
    num_threads(cpu.threads) if (count > 1 && count * cost >= kWorthThreads)
  for (int64_t i = 0; i < count; ++i) body(i);
}

/// The same, for a body whose loops are worth compiling again for wider vectors.
template <class Body>
void vectorized_for(const Cpu& cpu, int64_t count, int64_t cost, const Body& body) {
  parallel_for(cpu, count, cost, [&](int64_t i) { vectorized([&] { body(i); }); });
}

inline constexpr int64_t kRunSize = 1024;

/// Stack space for one run, in whole cache lines.
struct alignas(64) Run : std::array<float, kRunSize> {};

/// Calls `body(offset, count)` for runs that cover `size` elements.
template <class Body>
void for_each_run(const Cpu& cpu, int64_t size, const Body& body) {
  vectorized_for(cpu, ceil_div(size, kRunSize), kRunSize, [&](int64_t run) {
    body(run * kRunSize, std::min(kRunSize, size - run * kRunSize));
  });
}

/// Divides a workspace into `buffers` aligned arrays of `floats` for each thread.
class ThreadScratch {
 public:
  ThreadScratch(int64_t buffers, int64_t floats)
      : buffers_(buffers), floats_(round_up(floats, 16)) {}

  int64_t bytes(const Cpu& cpu) const { return cpu.threads * buffers_ * floats_ * 4; }

  float* get(const Cpu& cpu, int64_t buffer) const {
    const int64_t index = omp_get_thread_num() * buffers_ + buffer;
    return reinterpret_cast<float*>(cpu.workspace) + index * floats_;
  }

 private:
  int64_t buffers_;
  int64_t floats_;
};

}  // namespace hs::kernels::cpu
