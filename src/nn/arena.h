#pragma once

#include "halfstep/tensor.h"

namespace hs {

/// Elements of a flat array.
struct Range {
  int64_t end() const { return begin + size; }

  int64_t begin;
  int64_t size;
};

/// The storage of trainable parameters: flat arrays in which each has the same offset. The gaps
/// between them are zero, and the size is a multiple of the alignment times the number of ranks.
struct Arena {
  /// In elements: it keeps even a shadow at the alignment that cuBLASLt's fastest kernels ask for.
  static constexpr int64_t kAlignment = 128;

  struct Member : Range {
    size_t parameter;
  };

  std::vector<Member> members;  // in the order of the parameters
  /// Whether they are all matrices, which may be stored in fewer bytes. Vectors never are: they
  /// take next to no memory, and ops read them in fp32.
  bool is_of_matrices = false;
  Tensor weights{};
  Tensor shadows{};  // only beside plain fp32 masters in a half precision
  Tensor gradients{};
};

}  // namespace hs
