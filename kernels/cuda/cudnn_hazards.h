// What Halfstep keeps from cuDNN. It needs no cuDNN to compile, so the rules are tested anywhere.
#pragma once

#include <cmath>

#include "kernels/architecture.h"
#include "kernels/attention.h"
#include "kernels/cuda/libraries.h"

namespace hs::kernels {

/// The first cuDNN whose attention can be trusted on Blackwell.
inline constexpr int64_t kCudnnForBlackwell = 91801;

inline bool cudnn_backward_repeats(int generation, int64_t version) {
  return generation == 9 ||
         ((generation == 10 || generation == 11) && version >= kCudnnForBlackwell);
}

/// On Hopper, cuDNN's backward pass leaves some of a tile's padding unmasked, with a score of 0.
/// For a query whose log-sum-exp is under -88.7, as real models have, that overflows and gives NaN.
inline Refusal unmasked_padding(const AttentionProblem& p) {
  if (p.queries == 1) return "cuDNN's backward pass can give NaN for a single query";
  // A causal mask covers all keys past the last, unless the lengths differ.
  const bool is_covered = p.causal && p.queries == p.keys && !p.has_bias() && !p.has_documents;
  if (p.keys % 128 != 64 || is_covered) return std::nullopt;
  return "cuDNN's backward pass can give NaN for a length of 64 modulo 128; this is " +
         std::to_string(p.keys) + ", and " + std::to_string(p.keys + 64) + " would do";
}

/// Why cuDNN may give a wrong result, or one that does not repeat, for a problem that it accepts.
/// `architecture` is the compute capability, such as 90, and `version` is cuDNN's, such as 91900.
inline Refusal cudnn_hazard(const AttentionProblem& problem, bool with_backward, int architecture,
                            int64_t version) {
  const int generation = architecture / 10;
  const auto here = [&] {
    return "cuDNN " + library_version(version) + " on compute capability " +
           compute_capability(architecture);
  };
  if (architecture < kAmpere) return here() + " has no fused attention";
  if (generation == 12 && version < kCudnnForBlackwell) {
    return here() + " is not reliable; " + library_version(kCudnnForBlackwell) + " is";
  }
  if (std::fmod(problem.dropout, 1.0F / 16) != 0) {
    return "cuDNN may round a dropout to a multiple of 1/16";
  }
  if (problem.queries == 1 && (generation == 10 || generation == 11) && version >= 91900 &&
      version <= 92500) {
    return here() + " is not reliable for a single query";
  }
  if (!with_backward) return std::nullopt;
  if (problem.deterministic && !cudnn_backward_repeats(generation, version)) {
    return "deterministic results were asked for, which " + here() + " does not promise";
  }
  return generation == 9 ? unmasked_padding(problem) : std::nullopt;
}

}  // namespace hs::kernels
