// The one place that decides which kernel runs attention, from the device and the problem.
#pragma once

#include "halfstep/context.h"
#include "kernels/attention.h"

namespace hs {

enum class AttentionKernel : uint8_t { plain, cudnn, mma, hopper };

/// It logs its choice, with the reason if that is not the fastest.
AttentionKernel choose_attention_kernel(const Context& context,
                                        const kernels::AttentionProblem& problem,
                                        bool with_backward);

/// Why cuDNN may give a wrong result, or one that does not repeat, for a problem that it accepts.
/// `architecture` is the compute capability, such as 90, and `version` is cuDNN's, such as 91900.
std::optional<std::string> cudnn_hazard(const kernels::AttentionProblem& problem,
                                        bool with_backward, int architecture, int64_t version);

/// The same problem as cuDNN takes it: its documents and its bias are one bias for every score.
kernels::AttentionProblem with_dense_bias(kernels::AttentionProblem problem);

}  // namespace hs
