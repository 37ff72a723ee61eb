#include "src/train/rehearse.h"

#include <utility>

#include "src/runtime/runtime.h"
#include "src/tensor/require.h"
#include "src/train/evaluate.h"

namespace hs {

Rehearsal rehearse(const Job& job, const Logger& log) {
  Config config = job.config;
  config.ranks = imagined(config.ranks);
  const Context context = make_context(config, log);
  Runtime& runtime = runtime_of(context);
  runtime.begin_rehearsal();
  Setup setup{context, job, log};
  TrainStep step = setup.make_train_step(config, nullptr);
  Rehearsal rehearsal{.device = context.device(),
                      .device_name = context.device_name(),
                      .amp = setup.parameters.amp(),
                      .parameters = setup.parameters.count(),
                      .state_bytes = context.memory().live_bytes,
                      .free_bytes = runtime.backend().free_bytes()};
  step(setup.batches.next());
  rehearsal.flops_per_step = runtime.rehearsed_flops();
  step(setup.batches.next());  // with what the first one left behind
  if (job.corpus.validation.size() > 0) {
    const auto after_one_batch = [asked = false]() mutable { return std::exchange(asked, true); };
    evaluate(setup.parameters, setup.loss, job.corpus.validation,
             {config.data.batch_size, config.data.seq_len, job.corpus.vocab_size, after_one_batch});
  }
  rehearsal.memory = context.memory();
  return rehearsal;
}

std::string advice_on_memory(const Config& config, const Rehearsal& rehearsal) {
  const std::string need =
      concatenate("The run needs ", mebibytes(rehearsal.memory.reserved_bytes), ", and ",
                  to_string(rehearsal.device), " has ", mebibytes(rehearsal.free_bytes), " free. ");
  if (rehearsal.state_bytes >= rehearsal.free_bytes) {
    return concatenate(
        need, "Weights, gradients and moments alone take ", mebibytes(rehearsal.state_bytes),
        ": choose a smaller model, or set parallel.shard_optimizer=true on several ranks");
  }
  return concatenate(need,
                     config.data.batch_size > 1
                         ? "Lower data.batch_size and raise train.grad_accum by the same factor"
                         : "Lower data.seq_len",
                     config.model.recompute ? "" : ", or set train.recompute=true");
}

}  // namespace hs
