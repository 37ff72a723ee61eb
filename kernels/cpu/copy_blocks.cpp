#include "kernels/copy_blocks.h"

#include <span>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const CopyBlocks& args) {
  for (const BlockCopy& block : std::span{args.blocks}.first(args.count)) {
    vectorized_for(cpu, block.rows, block.columns, [&](int64_t row) {
      Run values;
      for (int64_t done = 0; done < block.columns; done += kRunSize) {
        const int64_t count = std::min(kRunSize, block.columns - done);
        if (block.from.data) {
          widen(block.from, row * block.from_stride + done, count, values.data());
          scale(count, block.scale, values.data());
        } else {
          std::fill_n(values.data(), count, 0.0F);
        }
        store(block.to, row * block.to_stride + done, count, values.data());
      }
    });
  }
}

}  // namespace hs::kernels
