#include "src/train/run.h"

#include <fmt/core.h>

#include <utility>

#include "halfstep/error.h"
#include "src/io/corpus.h"
#include "src/train/evaluate.h"
#include "src/train/step_times.h"

namespace hs {
namespace {

Device choose_device(const Config& config, RunObserver& observer) {
  const Device device = config.device.value_or(Device::cuda());
  const auto reason = why_unavailable(device);
  if (!reason) return device;
  if (config.device) config.reject("device", "is " + to_string(device) + ", but " + *reason);
  observer.info("using the CPU, because " + *reason);
  return Device::cpu();
}

/// A CPU would only convert half values back and forth; on a GPU bf16 is fast and needs no scaling.
Precision fastest_precision(Device device) {
  return device.is_cuda() ? Precision::bf16 : Precision::fp32;
}

GradScalerOptions scaler_options(const Config& config, Precision precision) {
  if (!config.loss_scale) return GradScalerOptions::for_precision(precision);
  const float* fixed = std::get_if<float>(&*config.loss_scale);
  return fixed ? GradScalerOptions::fixed(*fixed) : GradScalerOptions{};
}

Config resolved(Config config, const Parameters& parameters) {
  config.device = parameters.context().device();
  config.precision = parameters.precision();
  return config;
}

class Run {
 public:
  Run(const Config& config, const ModelBuilder& build_model, RunObserver& observer)
      : config_(config),
        observer_(observer),
        corpus_(load_corpus(config)),
        context_(choose_device(config, observer), {.seed = static_cast<uint64_t>(config.seed),
                                                   .deterministic = config.deterministic}),
        parameters_(context_, config.precision.value_or(fastest_precision(context_.device()))),
        loss_(build_model(parameters_, config.model)),
        step_(FusedAdam{parameters_, config.optimizer}, loss_,
              {.graph = config.graph,
               .scaler = scaler_options(config, parameters_.precision()),
               .on_step = [this](const StepMetrics& metrics) { on_step(metrics); }}),
        batches_(context_, corpus_.training,
                 {.batch_size = config.data.batch_size,
                  .seq_len = config.data.seq_len,
                  .shuffle = corpus_.shuffle,
                  .seed = static_cast<uint64_t>(config.seed)}),
        folder_(resolved(config, parameters_)) {}

  RunResult train() {
    introduce();
    int64_t step = 0;
    while (step < config_.steps && !observer_.should_stop()) {
      step_(batches_.next());
      if (++step == 1) announce_implementations();
      if (step == config_.steps) break;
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

  void introduce() {
    observer_.info(fmt::format("device: {} ({}), precision {}", to_string(context_.device()),
                               context_.device_name(), name_of(parameters_.precision())));
    observer_.info(fmt::format("model: {} parameters", parameters_.count()));
    observer_.info(fmt::format("data: {}; {} tokens to train on, {} to validate on",
                               corpus_.description, corpus_.training.size(),
                               corpus_.validation.size()));
    observer_.info("writing to " + folder_.path().string());
    for (const std::string& warning : corpus_.warnings) observer_.warn(warning);
  }

  void announce_implementations() {
    const char* replayed =
        context_.device().is_cuda() ? "one replayed CUDA graph" : "a replayed graph";
    observer_.info(
        fmt::format("step: {}", config_.graph ? replayed : "eager (kernels.graph is false)"));
    for (const auto& [op, name, reason] : context_.implementations()) {
      observer_.info(fmt::format("{}: {}{}", op, name, reason.empty() ? "" : " (" + reason + ")"));
    }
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
    const float loss = evaluate(parameters_, loss_, corpus_.validation, config_.data.batch_size,
                                config_.data.seq_len);
    summary_.val_loss = loss;
    folder_.log_validation(step, loss);
    observer_.info(fmt::format("step {}: validation loss {:.4f}", step, loss));
  }

  void save() {
    const int64_t step = pause();
    if (std::exchange(saved_step_, step) == step) return;
    observer_.info("saved " + folder_.save_checkpoint(step, parameters_).string());
  }

  void complete_summary() {
    summary_.device = context_.device();
    summary_.device_name = context_.device_name();
    summary_.precision = parameters_.precision();
    summary_.memory = context_.memory();
    summary_.implementations = context_.implementations();
    if (const auto seconds = times_.median()) {
      summary_.step_ms = *seconds * 1e3;
      summary_.tokens_per_s = static_cast<double>(tokens_per_step()) / *seconds;
    }
  }

  const Config& config_;
  RunObserver& observer_;
  Corpus corpus_;
  Context context_;
  Parameters parameters_;
  LossFunction loss_;
  TrainStep step_;
  TokenBatches batches_;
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
