#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// to = scale * from, for a rectangle of each of two matrices. An absent `from` is zeros.
struct BlockCopy {
  Input from;
  int64_t from_stride;
  Output to;
  int64_t to_stride;
  int64_t rows;
  int64_t columns;
  float scale = 1;
};

/// Several that do not overlap, in one launch, since each is too small to be worth its own.
struct CopyBlocks {
  static constexpr int kMost = 16;

  BlockCopy blocks[kMost];
  int count;
};

void run(const Cpu&, const CopyBlocks&);
void run(const Cuda&, const CopyBlocks&);

}  // namespace hs::kernels
