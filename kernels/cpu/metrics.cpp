#include "kernels/metrics.h"

#include <chrono>

namespace hs::kernels {

void run(const Cpu& /*cpu*/, const RecordStep& record) {
  record(std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count());
}

}  // namespace hs::kernels
