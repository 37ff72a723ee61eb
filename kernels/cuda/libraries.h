// NVIDIA's libraries, each with its handle and its cache of plans. One context owns one of each.
#pragma once

#include <memory>
#include <string>

#include "kernels/kernel.h"

namespace hs::kernels {

std::shared_ptr<Cublas> open_cublas();
std::shared_ptr<Cudnn> open_cudnn();

/// Of the libraries that were loaded, as major * 10000 + minor * 100 + patch.
int64_t cublas_version();
int64_t cudnn_version();

/// As NVIDIA's libraries number themselves: 91900 is 9.19.0.
inline std::string library_version(int64_t number) {
  return std::to_string(number / 10000) + '.' + std::to_string(number / 100 % 100) + '.' +
         std::to_string(number % 100);
}

}  // namespace hs::kernels
