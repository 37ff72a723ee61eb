#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/stored.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// A pack's codes are as little as 4 bytes, so each thread has several in flight.
template <class Code>
__global__ void __launch_bounds__(kElementwiseThreads) decode_blocks(Decode args) {
  await_earlier_kernels();
  const auto index_of = [](int i) {
    return ((int64_t{blockIdx.x} * kPacksInFlight + i) * kElementwiseThreads + threadIdx.x) * kPack;
  };
  Pack packs[kPacksInFlight];
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    packs[i] = CodedPack<Code>{args.x, index_of(i) < args.size ? index_of(i) : 0}.load();
  }
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    store(args.y, index_of(i), valid(index_of(i), args.size), packs[i]);
  }
}

template <class Code>
struct EncodePack {
  __device__ void operator()(int64_t index, int /*count*/) const {
    CodedPack<Code>{args.y, index}.store(load(args.x, index, valid(index, args.size)), {});
  }

  Encode args;
};

}  // namespace

void run(const Cuda& cuda, const Decode& args) {
  if (!has_blocks(args.x.encoding)) {
    for_each_pack(cuda, "decode", args.size, [args] __device__(int64_t index, int count) {
      store(args.y, index, count, load_master(args.x, index, count));
    });
  } else if (args.size > 0) {
    const int64_t blocks =
        ceil_div(args.size, int64_t{kElementwiseThreads} * kPacksInFlight * kPack);
    start(cuda, "decode",
          with_code(args.x.encoding, []<class Code>(Code) { return decode_blocks<Code>; }),
          {static_cast<unsigned>(blocks), kElementwiseThreads}, args);
  }
}

void run(const Cuda& cuda, const Encode& args) {
  if (!has_blocks(args.y.encoding)) {
    for_each_pack(cuda, "encode", args.size, [args] __device__(int64_t index, int count) {
      store_master(args.y, index, count, load(args.x, index, count));
    });
    return;
  }
  with_code(args.y.encoding, [&]<class Code>(Code) {
    for_each_pack(cuda, "encode", round_up(args.size, Code::kBlock), EncodePack<Code>{args});
  });
}

}  // namespace hs::kernels
