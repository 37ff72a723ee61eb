// NVIDIA's libraries, each with its handle and its cache of plans. One context owns one of each.
#pragma once

#include <memory>

#include "kernels/kernel.h"

namespace hs::kernels {

std::shared_ptr<Cublas> open_cublas();
std::shared_ptr<Cudnn> open_cudnn();

}  // namespace hs::kernels
