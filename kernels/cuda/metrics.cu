#include "kernels/cuda/each_pack.cuh"
#include "kernels/metrics.h"

namespace hs::kernels {

using namespace cuda;

namespace {

__device__ int64_t now_ns() {
  int64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace

void run(const Cuda& cuda, const RecordStep& record) {
  on_one_thread(cuda, "record step", [record] __device__() { record(now_ns()); });
}

void run(const Cuda& cuda, const ReadClock& args) {
  on_one_thread(cuda, "read clock", [args] __device__() { *args.nanoseconds = now_ns(); });
}

}  // namespace hs::kernels
