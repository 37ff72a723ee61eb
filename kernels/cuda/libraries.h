// NVIDIA's libraries, each with its handle and its cache of plans. One context owns one of each.
#pragma once

#include <memory>

#include "kernels/kernel.h"

namespace hs::kernels {

std::shared_ptr<Cublas> open_cublas();
std::shared_ptr<Cudnn> open_cudnn();

/// Of the libraries that were loaded, as major * 10000 + minor * 100 + patch.
int64_t cublas_version();
int64_t cudnn_version();

}  // namespace hs::kernels
