#include "src/train/run.h"

#include <fmt/format.h>

#include <utility>

#include "src/io/corpus.h"
#include "src/train/evaluate.h"
#include "src/train/step_times.h"

namespace hs {
namespace {

Config resolved(Config config, const Context& context) {
  config.device = context.device();
  config.precision = chosen_precision(config, context.device());
  config.kernels = context.kernels();
  return config;
}

class Run {
 public:
  Run(const Config& config, const ModelBuilder& build_model, RunObserver& observer)
      : config_(config),
        observer_(observer),
        corpus_(load_corpus(config)),
        setup_(config, corpus_, build_model, observer.logger()),
        step_(setup_.make_train_step(config,
                                     [this](const StepMetrics& metrics) { on_step(metrics); })),
        folder_(resolved(config, setup_.context)) {}

  RunResult train() {
    introduce();
    int64_t step = 0;
    while (step < config_.steps && !observer_.should_stop()) {
      step_(setup_.batches.next());
      if (++step == config_.steps) break;
      if (is_due(config_.eval_every, step)) validate();
      if (is_due(config_.checkpoint_every, step)) save();
    }
    save();
    if (step == config_.steps) validate();
    complete_summary();
    folder_.write_summary(summary_);
    return {folder_.path(), summary_};
  }

 private:
  static bool is_due(int64_t every, int64_t step) { return every > 0 && step % every == 0; }

  int64_t tokens_per_step() const { return config_.data.batch_size * config_.data.seq_len; }

  void info(const std::string& message) { observer_.log(LogLevel::info, message); }

  void introduce() {
    const Amp amp = setup_.parameters.amp();
    info(fmt::format("device: {} ({}), {} at {}", to_string(setup_.context.device()),
                     setup_.context.device_name(), name_of(amp.precision()), name_of(amp.level())));
    info(fmt::format("model: {} parameters", setup_.parameters.count()));
    info(fmt::format("data: {}; {} tokens to train on, {} to validate on", corpus_.description,
                     corpus_.training.size(), corpus_.validation.size()));
    info("writing to " + folder_.path().string());
    for (const std::string& warning : corpus_.warnings) observer_.log(LogLevel::warning, warning);
  }

  void on_step(const StepMetrics& metrics) {
    folder_.log_step(metrics);
    if (!std::exchange(paused_, false)) times_.add(metrics.seconds);
    summary_.steps = metrics.step;
    summary_.skipped_steps += metrics.skipped ? 1 : 0;
    summary_.final_loss = metrics.loss;
    observer_.progress({metrics, config_.steps, tokens_per_step()});
  }

  /// Waits for the steps under way, and returns their count. The next one's time is not a step's.
  int64_t pause() {
    const int64_t step = step_.finish().step;
    paused_ = true;
    return step;
  }

  void validate() {
    if (corpus_.validation.size() == 0) return;
    const int64_t step = pause();
    const float loss = evaluate(setup_.parameters, setup_.loss, corpus_.validation,
                                config_.data.batch_size, config_.data.seq_len);
    summary_.val_loss = loss;
    folder_.log_validation(step, loss);
    info(fmt::format("step {}: validation loss {:.4f}", step, loss));
  }

  void save() {
    const int64_t step = pause();
    if (std::exchange(saved_step_, step) == step) return;
    info("saved " + folder_.save_checkpoint(step, setup_.parameters).string());
  }

  void complete_summary() {
    summary_.device = setup_.context.device();
    summary_.device_name = setup_.context.device_name();
    summary_.amp = setup_.parameters.amp();
    summary_.memory = setup_.context.memory();
    summary_.implementations = setup_.context.implementations();
    if (const auto seconds = times_.median()) {
      summary_.step_ms = *seconds * 1e3;
      summary_.tokens_per_s = static_cast<double>(tokens_per_step()) / *seconds;
    }
  }

  const Config& config_;
  RunObserver& observer_;
  Corpus corpus_;
  Setup setup_;
  TrainStep step_;
  RunFolder folder_;  // last, so that a run which cannot start leaves nothing behind
  StepTimes times_;
  bool paused_ = true;
  int64_t saved_step_ = -1;
  Summary summary_;
};

}  // namespace

RunResult run_training(const Config& config, const ModelBuilder& build_model,
                       RunObserver& observer) {
  return Run{config, build_model, observer}.train();
}

}  // namespace hs
