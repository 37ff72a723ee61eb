// What every kernel shares. A kernel is a plain argument struct with one `run` overload for each
// back end. If it needs scratch memory, it also overloads `workspace_bytes`, which is called first,
// outside any CUDA capture, and so is also the place to build and cache library plans.
#pragma once

#include <cstddef>
#include <cstdint>

#include "halfstep/dtype.h"

#ifdef __CUDACC__
#define HS_HOST_DEVICE __host__ __device__
#else
#define HS_HOST_DEVICE
#endif

#ifdef __CUDA_ARCH__
#define HS_UNROLL _Pragma("unroll")
#else
#define HS_UNROLL
#endif

struct CUstream_st;

namespace hs::kernels {

class Cublas;
class Cudnn;

/// Where a CPU kernel runs.
struct Cpu {
  int threads = 1;
  std::byte* workspace = nullptr;
};

/// Where a CUDA kernel runs.
struct Cuda {
  CUstream_st* stream = nullptr;
  /// The compute capability, such as 90.
  int architecture = 0;
  int multiprocessors = 0;
  /// The most that a block may ask for.
  int shared_bytes = 0;
  /// Programmatic dependent launch: a kernel may start before the one ahead of it ends.
  bool dependent_launch = false;
  Cublas* cublas = nullptr;
  Cudnn* cudnn = nullptr;
  std::byte* workspace = nullptr;
};

/// Contiguous floating-point elements, widened to fp32 as they are read. Null if absent.
struct Input {
  const void* data = nullptr;
  DType dtype = DType::fp32;
};

/// Contiguous floating-point elements, rounded as they are written. Null if not wanted.
struct Output {
  void* data = nullptr;
  DType dtype = DType::fp32;
  bool accumulate = false;  // add to what is there
};

/// Where a kernel reports an index that is out of range, for the host to raise at its next read.
/// It is one word, so threads that race to write it leave a consistent pair.
struct alignas(8) BadIndex {
  int32_t index = 0;
  int32_t largest_valid = 0;
};

/// What a profile says of a launch. A kernel overloads `describe` unless it is elementwise.
struct Description {
  const char* kind = "elementwise";
  double flops = 0;
  /// A row length that keeps a matmul off the fastest tensor-core kernels, or 0.
  int64_t awkward_size = 0;
};

template <class Args>
Description describe(const Args& /*args*/) {
  return {};
}

HS_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

HS_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline Input as_input(Output operand) { return {operand.data, operand.dtype}; }

/// `operand`, starting `elements` further on.
inline Input advance(Input operand, int64_t elements) {
  operand.data = static_cast<const std::byte*>(operand.data) + elements * size_of(operand.dtype);
  return operand;
}

inline Output advance(Output operand, int64_t elements) {
  operand.data = static_cast<std::byte*>(operand.data) + elements * size_of(operand.dtype);
  return operand;
}

}  // namespace hs::kernels
