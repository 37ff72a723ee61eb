#include <cublasLt.h>
#include <cudnn.h>

#include "kernels/cuda/libraries.h"

namespace hs::kernels {

int64_t cublas_version() { return static_cast<int64_t>(cublasLtGetVersion()); }

int64_t cudnn_version() { return static_cast<int64_t>(cudnnGetVersion()); }

}  // namespace hs::kernels
