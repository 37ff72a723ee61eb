#include <utility>

#include "run/training/checkpoint_writer.h"
#include "run/training/devices.h"
#include "run/training/evaluate.h"
#include "run/training/setup.h"
#include "src/distributed/rank_group.h"
#include "src/tensor/context_state.h"

namespace hs {

DryRunResult dry_run(const Job& job, const Logger& log) {
  Config config = job.config;
  config.ranks = disconnected(config.ranks);
  const Context context = ContextState::dry_run_of(make_context(config, log));
  const ContextState& state = state_of(context);

  Setup setup{context, job.in_one_shape(), log};
  TrainStep step = setup.make_train_step(nullptr);
  DryRunResult result{.device = context.device(),
                      .device_name = context.device_name(),
                      .amp = setup.parameters.amp(),
                      .parameters = setup.parameters.count(),
                      .tokens_per_step = job.tokens_per_step(),
                      .state_bytes = context.memory().live_bytes,
                      .free_bytes = state.backend->free_bytes()};
  step(setup.next_batch());
  result.flops_per_step = state.executor.flops();
  step(setup.next_batch());  // with what the first one left behind
  result.memory = context.memory();
  if (job.data.validation.count > 0) {
    // It is stopped after one batch, since what it would read back means nothing.
    const auto first = [&](const Context& on, int64_t) { return job.data.validation.make(on, 0); };
    evaluate(setup.parameters, setup.model.objective, {INT32_MAX, first},
             [&, asked = false]() mutable {
               result.memory = context.memory();
               return std::exchange(asked, true);
             });
  }
  result.checkpoint_copy_bytes = checkpoint_copy_bytes(setup, step, log);
  return result;
}

}  // namespace hs
