#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// The two ranges do not overlap.
struct CopyBytes {
  const void* from;
  void* to;
  int64_t bytes;
};

struct FillBytes {
  void* to;
  int64_t bytes;
  uint8_t value = 0;
};

/// y = scale * x, in y's type.
struct Convert {
  Input x;
  Output y;
  int64_t size;
  float scale = 1;
};

struct Fill {
  Output y;
  int64_t size;
  float value;
};

void run(const Cpu&, const CopyBytes&);
void run(const Cpu&, const FillBytes&);
void run(const Cpu&, const Convert&);
void run(const Cpu&, const Fill&);
void run(const Cuda&, const CopyBytes&);
void run(const Cuda&, const FillBytes&);
void run(const Cuda&, const Convert&);
void run(const Cuda&, const Fill&);

}  // namespace hs::kernels
