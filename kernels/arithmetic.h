#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

enum class BinaryOp : uint8_t { add, multiply };

/// y[i] = a[i] op b[i % period]
struct Binary {
  BinaryOp op;
  Input a;
  Input b;
  Output y;
  int64_t size;
  int64_t period;
};

void run(const Cpu&, const Binary&);
void run(const Cuda&, const Binary&);

}  // namespace hs::kernels
