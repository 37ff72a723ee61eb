#pragma once

#include <utility>
#include <vector>

#include "kernels/copy_blocks.h"
#include "src/tensor/context_state.h"

namespace hs {

/// Any number of blocks that do not overlap, in as few launches as it takes.
inline void copy_blocks(const Context& context, const std::vector<kernels::BlockCopy>& blocks) {
  kernels::CopyBlocks args{};
  for (const kernels::BlockCopy& block : blocks) {
    if (block.rows * block.columns == 0) continue;
    if (args.count == kernels::CopyBlocks::kMost) launch(context, std::exchange(args, {}));
    args.blocks[args.count++] = block;
  }
  if (args.count > 0) launch(context, args);
}

}  // namespace hs
