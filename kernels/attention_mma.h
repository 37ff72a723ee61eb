// Our attention on mma.sync, the tensor-core instruction of every GPU since Turing.
#pragma once

#include "kernels/attention.h"

namespace hs::kernels {

/// A pass for those kernels, on 16-byte aligned tensors.
template <class Pass>
struct OnMma {
  Pass pass;
};

/// Why they cannot run this problem, or nothing if they can.
std::optional<std::string> mma_refusal(const Cuda&, const AttentionProblem&);
int64_t workspace_bytes(const Cuda&, const OnMma<AttentionBackward>&);
void run(const Cuda&, const OnMma<AttentionForward>&);
void run(const Cuda&, const OnMma<AttentionBackward>&);

template <class Pass>
Description describe(const OnMma<Pass>& args) {
  return describe(args.pass);
}

}  // namespace hs::kernels
