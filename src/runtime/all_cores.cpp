#include "src/runtime/all_cores.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "src/runtime/backend.h"

namespace hs {

void on_all_cores(int64_t count, const std::function<void(int64_t)>& work) {
  static const int cores = default_cpu_threads(1);
  std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for schedule(dynamic) num_threads(cores) if (count > 1)
  for (int64_t i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

void read_on_all_cores(void* to, int64_t bytes, const PartReader& read) {
  constexpr int64_t kPartBytes = 256 << 10;
  on_all_cores(kernels::ceil_div(bytes, kPartBytes), [&](int64_t part) {
    const int64_t offset = part * kPartBytes;
    read(offset, std::min(kPartBytes, bytes - offset), static_cast<std::byte*>(to) + offset);
  });
}

}  // namespace hs
