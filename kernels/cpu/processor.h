// What this processor can do, and so what its matmuls run on.
#pragma once

#include <string>

#include "halfstep/dtype.h"

namespace hs::kernels::cpu {

/// Such as "AMD EPYC 9R14".
std::string processor_name();

// These two obey ONEDNN_MAX_CPU_ISA, so that one variable stands in for an older processor.
bool has_avx512();
/// Only oneDNN uses those instructions, so it is false in a build without it.
bool multiplies_bf16();

/// Such as "oneDNN 2.6.3", or "Eigen 3.4.0".
std::string matmul_library();

struct MatmulChoice {
  std::string name;    // such as "oneDNN, bf16 on AMX"
  std::string reason;  // why it is not the fastest there is, if it is not
};

MatmulChoice matmul_choice(DType factors, bool tf32);

}  // namespace hs::kernels::cpu
