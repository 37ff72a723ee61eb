#include "src/ops/attention_choice.h"

#include <algorithm>

#include "src/tensor/context_state.h"

namespace hs {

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
    refusal = cudnn_refusal(gpu, with_dense_bias(problem), with_backward);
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
