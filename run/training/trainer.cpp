#include "run/training/trainer.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "halfstep/error.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "kernels/kernel.h"
#include "models/transformer/finite.h"
#include "run/training/devices.h"
#include "run/training/evaluate.h"
#include "run/training/setup.h"
#include "run/training/step_times.h"
#include "src/distributed/agreement.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

Config resolved(Config config, const Context& context) {
  config.device = context.device();  // for rank 0, which writes it, the first GPU
  config.precision = chosen_precision(config.precision, context.device());
  config.kernels = context.kernels();
  return config;
}

class Trainer {
 public:
  Trainer(const Job& job, const std::optional<EarlierRun>& earlier, const RunOptions& options)
      : data_(job.data),
        ranks_(job.config.ranks),
        options_(options),
        setup_(make_context(job.config, options.log), job, options.log),
        config_(resolved(job.config, setup_.context)),
        is_new_(!earlier),
        unsaved_(!earlier || !earlier->checkpoint),
        step_(setup_.make_train_step([this](const StepMetrics& metrics) { on_step(metrics); })) {
    if (earlier) progress_ = resume(*earlier);
    progress_.training_tokens = data_.training_size;
    progress_.ranks = ranks_.count();
    // After all that can fail, so that a run which cannot start changes nothing.
    run_collectively(ranks_, [&] {
      if (ranks_.rank() == 0) folder_.emplace(config_, earlier);
    });
  }

  RunResult train() {
    introduce();
    try {
      check_disk();
      close_step();  // a resumed one may have been stopped before its validation
      while (progress_.step < config_.steps && !on_any_rank(ranks_, should_stop())) {
        take_step();
        close_step();
      }
    } catch (const Error& error) {
      rescue(error);
      throw;
    }
    save();
    const Summary summary = summarize();
    write([&](RunFolder& folder) { folder.write_summary(summary); });
    return result_of(summary);
  }

 private:
  void info(const std::string& message) { options_.log(LogLevel::info, message); }

  bool should_stop() const { return options_.should_stop && options_.should_stop(progress_.step); }

  bool is_tiny_transformer() const { return !options_.model; }

  /// Rank 0 does it, and the others wait to hear how it went.
  void write(const std::function<void(RunFolder&)>& work) {
    run_collectively(ranks_, [&] {
      if (folder_) work(*folder_);
    });
  }

  RunProgress resume(const EarlierRun& earlier) {
    if (const auto file = earlier.config_file()) {
      const std::string changes = describe(differences(load_config(*file), config_));
      if (!changes.empty()) {
        options_.log(LogLevel::warning, "resuming with other settings: " + changes);
      }
    }
    if (!earlier.checkpoint) {
      info("the run has no checkpoint, so it starts again");
      return {};
    }
    const RunProgress& progress = earlier.progress;
    step_.load_state(earlier.checkpoint->file(Checkpoint::kStepState));
    setup_.batches->seek(progress.data_position);
    info("resuming from " + earlier.checkpoint->folder().string());
    if (progress.ranks != ranks_.count()) {
      options_.log(LogLevel::warning,
                   fmt::format("the ranks were {} and now are {}, so a step takes {} sequences; "
                               "train.grad_accum can make up for that",
                               progress.ranks, ranks_.count(), config_.sequences_per_step()));
    }
    if (progress.training_tokens != data_.training_size) {
      options_.log(
          LogLevel::warning,
          fmt::format("the data had {} {} to train on and now has {}, so its order changes",
                      progress.training_tokens, data_.unit, data_.training_size));
    }
    return progress;
  }

  void introduce() {
    const Amp amp = setup_.parameters.amp();
    info(fmt::format("device: {} ({}), {} at {}", to_string(setup_.context.device()),
                     setup_.context.device_name(), name_of(amp.precision()), name_of(amp.level())));
    const int64_t frozen = setup_.parameters.count() - setup_.count_trainable();
    info(fmt::format("model: {} parameters{}{}", setup_.parameters.count(),
                     frozen > 0 ? fmt::format(", {} of them frozen", frozen) : "",
                     is_tiny_transformer()
                         ? fmt::format(", a vocabulary of {}", config_.model.vocab_size)
                         : ""));
    info(fmt::format("data: {}; {} {} to train on, {} to validate on", data_.description,
                     data_.training_size, data_.unit, data_.validation_size));
    for (const std::string& note : data_.notes) info(note);
    if (ranks_.count() > 1) {
      info(fmt::format("ranks: {}, which take {} sequences a step", ranks_.count(),
                       config_.sequences_per_step()));
    }
    if (folder_) info("writing to " + folder_->path().string());
  }

  void check_disk() {
    if (!unsaved_ && progress_.step >= config_.steps) return;
    const int64_t every = config_.checkpoint_every;
    int64_t held = every > 0 ? kernels::ceil_div(config_.steps - progress_.step, every) : 1;
    // Besides those that are kept: the best, and the new one before the oldest goes.
    if (config_.keep_checkpoints > 0) held = std::min(held, config_.keep_checkpoints + 2);
    const int64_t states = std::ssize(setup_.job.update_rule.state_names());
    int64_t bytes = 4 * states * setup_.count_trainable();
    for (const auto& [name, weight] : setup_.parameters.all())
      bytes += setup_.job.saves_weight(name) ? 4 * weight.size() : 0;
    write([&](RunFolder& folder) { folder.check_room(held, bytes, options_.log); });
  }

  void take_step() {
    Batch batch;
    run_collectively(ranks_, [&] { batch = setup_.batches->next(); });
    step_(batch);
    ++progress_.step;
    progress_.data_position = setup_.batches->position();
    unsaved_ = true;
  }

  void on_step(const StepMetrics& metrics) {
    if (folder_) folder_->metrics().add(metrics);
    if (!std::exchange(paused_, false)) times_.add(metrics.seconds);
    progress_.skipped_steps += metrics.skipped ? 1 : 0;
    progress_.loss = metrics.loss;
    if (options_.on_step) options_.on_step({metrics, config_.steps, setup_.job.tokens_per_step()});
  }

  bool is_due(int64_t every) const {
    return progress_.step >= config_.steps ||
           (every > 0 && progress_.step > 0 && progress_.step % every == 0);
  }

  void close_step() {
    if (is_due(config_.eval_every)) {
      validate();
      show_samples();
    }
    const bool is_best = progress_.best && progress_.best->step == progress_.step;
    if (is_due(config_.checkpoint_every) || (is_best && config_.checkpoint_every > 0)) save();
  }

  /// Waits for the steps under way. The next one's time is not a step's.
  void pause() {
    run_collectively(ranks_, [&] { step_.finish(); });
    paused_ = true;
  }

  void validate() {
    const int64_t step = progress_.step;
    if (data_.validation.count == 0 || (progress_.latest && progress_.latest->step == step)) {
      return;
    }
    pause();
    const Evaluation result = evaluate(setup_.parameters, setup_.model.objective, data_.validation,
                                       [this] { return should_stop(); });
    if (result.counted == 0) return;

    const Validation validation{step, result.loss, result.metrics};
    progress_.latest = validation;
    if (validation.loss < (progress_.best ? progress_.best->loss : INFINITY))
      progress_.best = validation;
    unsaved_ = true;
    write([&](RunFolder& folder) { folder.metrics().add(validation); });

    std::string line = fmt::format("step {}: validation loss {:.4f}", step, validation.loss);
    for (const auto& [name, value] : validation.metrics)
      line += fmt::format(", {} {:.4f}", name, value);
    options_.log(std::isfinite(validation.loss) ? LogLevel::info : LogLevel::warning, line);
    if (options_.on_validation)
      run_collectively(ranks_, [&] { options_.on_validation(validation); });
  }

  void show_samples() {
    if (config_.sample_prompts.empty()) return;
    pause();
    write([&](RunFolder& /*folder*/) { setup_.model.log_samples(options_.log); });
  }

  /// An update can overflow although its gradients were finite.
  void require_finite_weights() const {
    if (const auto name = first_non_finite(setup_.parameters)) {
      throw Divergence{fmt::format(
          "step {}: the weight {} is not finite, so nothing was saved. Try a lower learning rate",
          progress_.step, *name)};
    }
  }

  void write_model(const fs::path& folder) {
    std::vector<NamedTensor> weights = setup_.parameters.all();
    std::erase_if(weights,
                  [&](const auto& weight) { return !setup_.job.saves_weight(weight.name); });
    for (NamedTensor& weight : weights) {
      weight.tensor =
          cast(weight.tensor.detach(), DType::fp32);  // frozen, or at O3, it has no master
    }
    save_safetensors(folder / Checkpoint::kWeights, weights);
    setup_.job.describe_model(folder);
    step_.save_state(folder / Checkpoint::kStepState);
  }

  void save() {
    pause();
    if (unsaved_) write([&](RunFolder& /*folder*/) { require_finite_weights(); });
    if (unsaved_ && folder_) {
      const auto files = [this](const fs::path& folder) { write_model(folder); };
      info("saved " + folder_->save_checkpoint(progress_, files).string());
    } else if (unsaved_) {
      step_.save_state({});  // this rank's share goes to rank 0
    }
    unsaved_ = false;
    write([&](RunFolder& folder) {
      folder.remove_old_checkpoints(progress_, config_.keep_checkpoints);
    });
  }

  /// Saves after a failure that leaves the weights good, such as a bad token deep in the data.
  void rescue(const Error& failure) {
    const bool weights_are_good =
        dynamic_cast<const InputError*>(&failure) || dynamic_cast<const OutOfMemory*>(&failure);
    try {
      if (progress_.step > 0 && weights_are_good && is_collective(ranks_, failure)) save();
      if (progress_.step == 0 && is_new_ && folder_) folder_->discard();
    } catch (const std::exception& error) {
      options_.log(LogLevel::warning, std::string{"could not save: "} + error.what());
    }
  }

  Summary summarize() const {
    const Context& context = setup_.context;
    Summary summary{.device = context.device(),
                    .device_name = context.device_name(),
                    .amp = setup_.parameters.amp(),
                    .progress = progress_,
                    .memory = context.memory(),
                    .implementations = context.implementations()};
    if (const auto seconds = times_.median()) {
      summary.step_ms = *seconds * 1e3;
      const auto tokens = static_cast<double>(setup_.job.tokens_per_step());
      if (tokens > 0) summary.tokens_per_s = tokens / *seconds;
    }
    return summary;
  }

  RunResult result_of(const Summary& summary) const {
    RunResult result{.steps = progress_.step,
                     .skipped_steps = progress_.skipped_steps,
                     .loss = progress_.loss,
                     .latest = progress_.latest,
                     .best = progress_.best,
                     .step_ms = summary.step_ms,
                     .tokens_per_s = summary.tokens_per_s,
                     .memory = summary.memory};
    if (!folder_) return result;
    result.folder = folder_->path();
    result.checkpoint = checkpoint_path(result.folder, progress_.step);
    if (progress_.best && fs::exists(checkpoint_path(result.folder, progress_.best->step))) {
      result.best_checkpoint = checkpoint_path(result.folder, progress_.best->step);
    }
    return result;
  }

  const TaskData& data_;
  Ranks ranks_;
  const RunOptions& options_;
  Setup setup_;
  Config config_;

  RunProgress progress_;  // its loss and skipped steps lag until `pause`
  bool is_new_;
  bool unsaved_;
  std::optional<RunFolder> folder_;  // on rank 0
  StepTimes times_;
  bool paused_ = true;
  TrainStep step_;  // last, since it reports its last steps as it goes
};

}  // namespace

RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       const RunOptions& options) {
  return Trainer{job, earlier, options}.train();
}

}  // namespace hs
