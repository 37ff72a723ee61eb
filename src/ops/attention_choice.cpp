#include "src/ops/attention_choice.h"

#include <algorithm>

#include "kernels/architecture.h"
#include "kernels/attention_mma.h"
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

struct Choice {
  AttentionKernel kernel;
  const char* name;
  std::string reason;  // why it is not a faster one
};

// These are templates so that a build without CUDA, which never calls them, need not link them.
template <class Gpu>
std::optional<std::string> why_not_cudnn(const Gpu& gpu, const kernels::AttentionProblem& problem,
                                         bool with_backward) {
  // On a GPU that emulates another, cuDNN still runs the kernels of the real one.
  for (const int architecture : {gpu.architecture, kernels::physical_architecture()}) {
    auto hazard = cudnn_hazard(problem, with_backward, architecture, kernels::cudnn_version());
    if (hazard && is_half(problem.dtype)) return hazard;
  }
  return cudnn_refusal(gpu, with_dense_bias(problem), with_backward);
}

template <class Gpu>
Choice choose_for(const Gpu& gpu, const kernels::AttentionProblem& problem, bool with_backward) {
  constexpr const char* kOnMma = "fused, on mma.sync";
  if (runs_on_hopper(gpu, problem)) return {AttentionKernel::hopper, "fused, on wgmma"};
  const std::optional<std::string> not_mma = mma_refusal(gpu, problem);
  // cuDNN has no kernel for Turing, and takes documents only as a dense bias.
  const bool prefers_mma = gpu.architecture < kernels::kAmpere || problem.has_documents;
  if (!not_mma && prefers_mma) return {AttentionKernel::mma, kOnMma};

  const std::optional<std::string> not_cudnn = why_not_cudnn(gpu, problem, with_backward);
  if (!not_cudnn) {
    return {AttentionKernel::cudnn, "cuDNN",
            problem.has_documents
                ? "it knows no documents, so they become a bias of queries x keys elements"
                : ""};
  }
  if (!not_mma) return {AttentionKernel::mma, kOnMma, *not_cudnn};
  return {AttentionKernel::plain, "tiled fp32 kernel",
          is_half(problem.dtype) ? *not_cudnn + "; " + *not_mma : *not_cudnn};
}

}  // namespace

std::optional<std::string> cudnn_hazard(const kernels::AttentionProblem& problem,
                                        bool with_backward, int architecture, int64_t version) {
  const int generation = architecture / 10;
  const auto here = [&] {
    return "cuDNN " + library_version(version) + " on compute capability " +
           kernels::compute_capability(architecture);
  };
  if (architecture < kernels::kAmpere) return here() + " has no fused attention";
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
  Choice choice{AttentionKernel::plain, "blocked, in fp32"};
  state.executor.ask_gpu([&](const auto& gpu) {
    choice = choose_for(gpu, problem, with_backward);
    return true;
  });
  state.log.note("attention", choice.name, choice.reason);
  return choice.kernel;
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
