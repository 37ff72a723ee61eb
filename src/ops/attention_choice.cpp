#include "src/ops/attention_choice.h"

#include <algorithm>

#include "kernels/cuda/libraries.h"
#include "src/runtime/cuda_status.h"
#include "src/tensor/context_state.h"

namespace hs {
namespace {

/// The first cuDNN whose attention can be trusted on Blackwell.
constexpr int64_t kCudnnForBlackwell = 91801;

bool cudnn_backward_repeats(int generation, int64_t version) {
  return generation == 9 ||
         ((generation == 10 || generation == 11) && version >= kCudnnForBlackwell);
}

/// On Hopper, cuDNN's backward pass leaves some of a tile's padding unmasked, with a score of 0.
/// For a query whose log-sum-exp is under -88.7, as real models have, that overflows and gives NaN.
std::optional<std::string> unmasked_padding(const kernels::AttentionProblem& p) {
  if (p.queries == 1) return "cuDNN's backward pass can give NaN for a single query";
  // A causal mask covers all keys past the last, unless the lengths differ.
  const bool is_covered = p.causal && p.queries == p.keys && !p.has_bias() && !p.has_documents;
  if (p.keys % 128 != 64 || is_covered) return std::nullopt;
  return "cuDNN's backward pass can give NaN for a length of 64 modulo 128; this is " +
         std::to_string(p.keys) + ", and " + std::to_string(p.keys + 64) + " would do";
}

}  // namespace

std::optional<std::string> cudnn_hazard(const kernels::AttentionProblem& problem,
                                        bool with_backward, int architecture, int64_t version) {
  const int generation = architecture / 10;
  const auto here = [&] {
    return "cuDNN " + library_version(version) + " on compute capability " +
           std::to_string(generation) + '.' + std::to_string(architecture % 10);
  };
  if (generation == 12 && version < kCudnnForBlackwell) {
    return here() + " is not reliable; " + library_version(kCudnnForBlackwell) + " is";
  }
  if (!with_backward) return std::nullopt;
  if (problem.deterministic && !cudnn_backward_repeats(generation, version)) {
    return "deterministic results were asked for, which " + here() + " does not promise";
  }
  return generation == 9 ? unmasked_padding(problem) : std::nullopt;
}

AttentionKernel choose_attention_kernel(const Context& context,
                                        const kernels::AttentionProblem& problem,
                                        bool with_backward) {
  ContextState& state = state_of(context);
  if (state.executor.ask_gpu([&](const auto& gpu) { return runs_on_hopper(gpu, problem); })) {
    state.log.note("attention", "fused, on wgmma");
    return AttentionKernel::hopper;
  }

  std::optional<std::string> refusal;
  const auto cudnn_takes_it = [&](const auto& gpu) {
    if (is_half(problem.dtype)) {
      refusal =
          cudnn_hazard(problem, with_backward, state.gpu->architecture(), kernels::cudnn_version());
    }
    if (!refusal) refusal = cudnn_refusal(gpu, with_dense_bias(problem), with_backward);
    return !refusal;
  };
  if (state.executor.ask_gpu(cudnn_takes_it)) {
    state.log.note("attention", "cuDNN",
                   problem.has_documents
                       ? "it knows no documents, so they become a bias of queries x keys elements"
                       : "");
    return AttentionKernel::cudnn;
  }

  state.log.note("attention", refusal ? "tiled fp32 kernel" : "blocked, on Eigen",
                 refusal.value_or(""));
  return AttentionKernel::plain;
}

kernels::AttentionProblem with_dense_bias(kernels::AttentionProblem problem) {
  if (!problem.has_documents && !problem.has_bias()) return problem;
  problem.bias = {.batch = problem.has_documents ? problem.batch : problem.bias.batch,
                  .heads = std::max<int64_t>(problem.bias.heads, 1),
                  .queries = problem.queries,
                  .keys = problem.keys};
  problem.has_documents = false;
  return problem;
}

}  // namespace hs
