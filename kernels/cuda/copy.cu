#include "kernels/copy.h"
#include "kernels/cuda/each_pack.cuh"

namespace hs::kernels {

using namespace cuda;

void run(const Cuda& cuda, const CopyBytes& args) {
  // Handing over to a copy engine and back takes longer than a kernel needs for this much.
  constexpr int64_t kLargestForAKernel = 1 << 20;
  const auto bits =
      reinterpret_cast<uintptr_t>(args.from) | reinterpret_cast<uintptr_t>(args.to) | args.bytes;
  if (args.bytes <= kLargestForAKernel && bits % 4 == 0) {
    for_each_pack(cuda, "copy", args.bytes / 4, [args] __device__(int64_t index, int count) {
      store({args.to}, index, count, load({args.from}, index, count));
    });
    return;
  }

  check(cudaMemcpyAsync(args.to, args.from, args.bytes, cudaMemcpyDefault, cuda.stream), "copy");
}

void run(const Cuda& cuda, const FillBytes& args) {
  if (args.bytes > 0) check(cudaMemsetAsync(args.to, args.value, args.bytes, cuda.stream), "fill");
}

void run(const Cuda& cuda, const Convert& args) {
  for_each_pack(cuda, "convert", args.size, [args] __device__(int64_t index, int count) {
    store(args.y, index, count, load(args.x, index, count) * args.scale);
  });
}

void run(const Cuda& cuda, const Fill& args) {
  for_each_pack(cuda, "fill", args.size, [args] __device__(int64_t index, int count) {
    store(args.y, index, count, generate([&](int) { return args.value; }));
  });
}

}  // namespace hs::kernels
