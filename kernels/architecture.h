// A GPU's architecture is its compute capability without the point: 7.5 is 75.
#pragma once

#include <string>

namespace hs::kernels {

/// The first with bf16, TF32 and asynchronous copies.
inline constexpr int kAmpere = 80;
/// The first with FP8.
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;

inline std::string compute_capability(int architecture) {
  return std::to_string(architecture / 10) + '.' + std::to_string(architecture % 10);
}

/// What the kernels that the current GPU runs were compiled for. A newer GPU runs those of an older
/// one from their PTX.
int compiled_architecture();

/// That of the current GPU itself, even while it emulates an older one. NVIDIA's libraries choose
/// their kernels by this.
int physical_architecture();

}  // namespace hs::kernels
