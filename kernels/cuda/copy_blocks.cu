#include <span>

#include "kernels/copy_blocks.h"
#include "kernels/cuda/each_pack.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

__global__ void __launch_bounds__(kElementwiseThreads)
    copy_blocks(const __grid_constant__ CopyBlocks args) {
  await_earlier_kernels();
  const BlockCopy& block = args.blocks[blockIdx.y];
  const auto packs = static_cast<uint32_t>(ceil_div(block.columns, kPack));
  const uint32_t index = blockIdx.x * kElementwiseThreads + threadIdx.x;
  const int64_t row = index / packs;
  const int64_t column = int64_t{index % packs} * kPack;
  if (row >= block.rows) return;
  const int count = valid(column, block.columns);
  store(block.to, row * block.to_stride + column, count,
        load(block.from, row * block.from_stride + column, count) * block.scale);
}

}  // namespace

void run(const Cuda& cuda, const CopyBlocks& args) {
  int64_t packs = 0;
  for (const BlockCopy& block : std::span{args.blocks}.first(args.count)) {
    packs = std::max(packs, block.rows * ceil_div(block.columns, kPack));
  }
  const dim3 blocks{static_cast<unsigned>(ceil_div(packs, kElementwiseThreads)),
                    static_cast<unsigned>(args.count)};
  start(cuda, "copy of blocks", copy_blocks, {blocks, kElementwiseThreads}, args);
}

}  // namespace hs::kernels
