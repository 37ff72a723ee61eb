#pragma once

#include <string>

#include "kernels/kernel.h"

namespace hs {

/// Such as "12 MiB", rounded up.
inline std::string mebibytes(int64_t bytes) {
  return std::to_string(kernels::ceil_div(bytes, 1 << 20)) + " MiB";
}

}  // namespace hs
