#include "kernels/cuda/elementwise.cuh"
#include "kernels/metrics.h"

namespace hs::kernels {

void run(const Cuda& cuda, const RecordStep& record) {
  cuda::on_one_thread(cuda, "record step", [record] __device__() {
    int64_t now_ns = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    record(now_ns);
  });
}

}  // namespace hs::kernels
