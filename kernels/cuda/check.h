#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "halfstep/error.h"

namespace hs::kernels::cuda {

inline void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) throw Error{std::string{what} + ": " + cudaGetErrorString(status)};
}

}  // namespace hs::kernels::cuda
