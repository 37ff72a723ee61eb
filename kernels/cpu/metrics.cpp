#include "kernels/metrics.h"

#include <chrono>

namespace hs::kernels {
namespace {

int64_t now_ns() {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

}  // namespace

void run(const Cpu& /*cpu*/, const RecordStep& record) { record(now_ns()); }

void run(const Cpu& /*cpu*/, const ReadClock& args) { *args.nanoseconds = now_ns(); }

}  // namespace hs::kernels
