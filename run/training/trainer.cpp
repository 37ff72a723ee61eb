#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <queue>
#include <utility>

#include "halfstep/error.h"
#include "run/training/best_metric.h"
#include "run/training/checkpoint_writer.h"
#include "run/training/devices.h"
#include "run/training/evaluate.h"
#include "run/training/resuming.h"
#include "run/training/setup.h"
#include "run/training/start_up.h"
#include "run/training/step_times.h"
#include "run/training/stop_signals.h"
#include "run/training/validation_text.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/train/step_state.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using Clock = std::chrono::steady_clock;

/// A signal lets a step end, unless that has already taken this long.
constexpr std::chrono::seconds kLongStep{1};

/// For `train.checkpoint_every: auto`. The interval is also at least 25 times a checkpoint's pause.
constexpr std::chrono::minutes kCheckpointInterval{10};

struct StepAbandoned {};

Config resolved(Config config, const Context& context) {
  config.device = context.device();  // for rank 0, which writes it, the first GPU
  config.precision = chosen_precision(config.precision, context.device());
  config.kernels = context.kernels();
  return config;
}

std::string describe_blow_up(const LossTrend& trend) {
  return fmt::format("the loss has blown up, from {:.4g} to {:.4g}",
                     std::min(trend.lowest, trend.first), trend.last);
}

class Trainer {
 public:
  Trainer(const Job& job, const std::optional<EarlierRun>& earlier, const RunOptions& options)
      : data_(job.data),
        ranks_(job.config.ranks),
        options_(options),
        log_(options.log),
        setup_(make_context(job.config, options.log), job, options.log),
        config_(resolved(job.config, setup_.context)),
        is_new_(!earlier),
        unsaved_(!earlier || !earlier->checkpoint),
        step_(setup_.make_train_step([this](const StepMetrics& metrics) { on_step(metrics); })) {
    if (earlier) resume(*earlier);
    progress_.training_tokens = data_.training_size;
    progress_.data_fingerprint = data_.fingerprint;
    progress_.ranks = ranks_.count();
    run_collectively(ranks_, [&] { require_best_metric(setup_); });
    // After all that can fail, so that a run which cannot start changes nothing.
    run_collectively(ranks_, [&] {
      if (ranks_.rank() == 0) folder_.emplace(config_, earlier, checkpoint_bytes(setup_));
    });
    writer_.start_in(folder_ ? &*folder_ : nullptr, earlier);
    TrainStepParts::check_between_micro_batches(step_, [this] { abandon_long_step_on_signal(); });
  }

  RunResult train() {
    introduce(setup_, log_);
    if (folder_) inform(log_, "writing to ", folder_->path().string());
    try {
      keep_base();
      check_disk();
      take_steps();
      if (progress_.step < config_.steps && is_out_of_patience()) {
        inform(log_, "stopping early at step ", progress_.step, " of ", config_.steps, ", after ",
               quantity(progress_.validations_since_best, "validation"), " with no better ",
               best_metric_.name);
      } else if (progress_.step < config_.steps) {
        inform(log_, "stopping at step ", progress_.step, " of ", config_.steps,
               ", so the run is not finished");
      }
      save();
      writer_.finish(progress_.trend);
    } catch (const std::exception& error) {
      rescue(error);
      throw;
    }
    if (progress_.latest && (progress_.latest->step > 0 || config_.steps == 0))
      warn_of_unpredicted_labels(progress_.latest->by_label, data_.labels, log_);
    const Summary summary = summarize();
    write([&](RunFolder& folder) {
      warn_of_blow_up(folder);
      folder.write_summary(summary);
    });
    return result_of(summary);
  }

 private:
  bool should_stop() const { return options_.should_stop && options_.should_stop(progress_.step); }

  bool is_out_of_patience() const {
    return config_.patience > 0 && progress_.validations_since_best >= config_.patience;
  }

  bool has_steps_left() const { return progress_.step < config_.steps && !is_out_of_patience(); }

  bool is_about_to_decay() const {
    return config_.optimizer.schedule.kind == Schedule::Kind::wsd && !progress_.decay_start &&
           progress_.step >= config_.optimizer.schedule.decay_start();
  }

  /// Rank 0 does it, and the others wait to hear how it went.
  void write(const std::function<void(RunFolder&)>& work) {
    run_collectively(ranks_, [&] {
      if (folder_) work(*folder_);
    });
  }

  void resume(const EarlierRun& earlier) {
    progress_ = resumed_progress(earlier, config_, data_, log_);
    if (!earlier.checkpoint) return;
    step_.load_state(earlier.checkpoint->file(Checkpoint::kStepState));
    setup_.position = progress_.data_position;
  }

  void keep_base() {
    if (!config_.checkpoints || !setup_.job.keep_base) return;
    write([&](RunFolder& folder) { setup_.job.keep_base(checkpoints_of(folder.path())); });
  }

  void check_disk() {
    if (!config_.checkpoints || (!unsaved_ && progress_.step >= config_.steps)) return;
    write([&](RunFolder& folder) { folder.check_room(most_checkpoints(config_), log_); });
  }

  void reserve_copy() {
    if (config_.checkpoints) writer_.reserve_copy(step_);
  }

  void take_steps() {
    if (has_steps_left() && setup_.context.device().is_cuda()) reserve_copy();
    close_step();  // a resumed one may have been stopped before its validation
    const int64_t first_step = progress_.step + 1;
    while (has_steps_left() && !on_any_rank(ranks_, should_stop()) && take_step()) {
      if (progress_.step == first_step) list_fast_kernels(setup_.context, log_);
      reserve_copy();  // on the CPU, only once a step has taken what it needs
      close_step();
    }
  }

  /// False if it was abandoned.
  bool take_step() {
    Batch batch;
    const int64_t tokens = setup_.job.rows_at(setup_.position) * data_.tokens_per_example;
    run_collectively(ranks_, [&] {
      writer_.poll(progress_.trend);
      batch = setup_.next_batch();
    });
    step_started_ = Clock::now();
    try {
      step_(batch);
    } catch (const StepAbandoned&) {
      return false;
    }
    work_under_way_.emplace(tokens, TrainStepParts::flops(step_));
    if (is_about_to_decay()) progress_.decay_start = progress_.step;
    ++progress_.step;
    progress_.data_position = setup_.position;
    unsaved_ = true;
    return true;
  }

  void abandon_long_step_on_signal() const {
    const bool is_signalled = options_.stop_on_signals && StopSignals::caught() != 0;
    if (on_any_rank(ranks_, is_signalled && Clock::now() - step_started_ > kLongStep)) {
      throw StepAbandoned{};
    }
  }

  void on_step(const StepMetrics& metrics) {
    const auto [tokens, flops] = work_under_way_.front();
    const TrainProgress reported{metrics, config_.steps, tokens, flops, peak_flops_};
    work_under_way_.pop();
    if (folder_) folder_->metrics().add(metrics, reported.tokens_per_step);
    watch_loss(metrics);
    if (!std::exchange(paused_, false)) times_.add(metrics.seconds);
    progress_.skipped_steps += metrics.skipped ? 1 : 0;
    progress_.loss = metrics.loss;
    if (options_.on_step) options_.on_step(reported);
  }

  void watch_loss(const StepMetrics& metrics) {
    LossTrend& trend = progress_.trend;
    const bool had_blown_up = trend.has_blown_up;
    trend.add(metrics.step, metrics.loss);
    if (trend.has_blown_up == had_blown_up) return;
    if (trend.has_blown_up) {
      warn(log_, "step ", metrics.step, ": ", describe_blow_up(trend),
           ". The newest checkpoint from before that, if there is one, is kept. Try a lower "
           "learning rate, or clipping");
    } else {
      inform(log_, "step ", metrics.step, ": the loss has come back down");
    }
  }

  /// The warning during the run has long scrolled away.
  void warn_of_blow_up(const RunFolder& folder) {
    if (!progress_.trend.is_in_doubt()) return;
    const std::optional<fs::path> sound = folder.sound_checkpoint(progress_.trend);
    warn(log_, describe_blow_up(progress_.trend), ". ",
         sound ? sound->string() + " is from before that; model.init_from can start from it"
               : "No checkpoint is from before that; train.checkpoint_every makes more of them");
  }

  bool is_due(int64_t every) const {
    return progress_.step >= config_.steps ||
           (every > 0 && progress_.step > 0 && progress_.step % every == 0);
  }

  /// Its losses show what the run gains. It cannot be the best, since nothing has been trained.
  bool is_before_first_step() const { return progress_.step == 0 && config_.steps > 0; }

  bool is_checkpoint_due() const {
    return is_due(config_.checkpoint_every) ||
           (config_.checkpoint_every < 0 && on_any_rank(ranks_, Clock::now() > next_checkpoint_));
  }

  void close_step() {
    if (is_before_first_step() && config_.eval_at_start) validate();
    if (is_due(config_.eval_every)) {
      validate();
      show_samples();
    }
    const bool is_best = progress_.best && progress_.best->step == progress_.step;
    const bool ends_stable_phase = progress_.step > 0 && is_about_to_decay();
    if (is_checkpoint_due() || is_best || ends_stable_phase) save();
  }

  /// Waits for the steps under way. The next one's time is not a step's.
  void pause() {
    run_collectively(ranks_, [&] {
      step_.finish();
      if (folder_) folder_->metrics().end_stretch();
    });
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

    const Validation validation{step, result.loss, result.metrics, result.by_label,
                                result.confusion};
    progress_.latest = validation;
    progress_.validations_since_best += is_before_first_step() ? 0 : 1;
    if (!is_before_first_step() &&
        best_metric_.is_better(validation, progress_.best.value_or(Validation{.loss = NAN}))) {
      progress_.best = validation;
      progress_.validations_since_best = 0;
    }
    unsaved_ = true;
    write([&](RunFolder& folder) { folder.metrics().add(validation, data_.labels); });

    const std::string line =
        fmt::format("step {}: validation loss {}", step, figures_of(validation));
    std::isfinite(validation.loss) ? inform(log_, line) : warn(log_, line);
    const std::vector<std::string> labels = figures_by_label(validation.by_label, data_.labels);
    if (!labels.empty() && !is_before_first_step())
      inform(log_, "by label: ", listed(labels, "; ", 12));
    if (options_.on_validation)
      run_collectively(ranks_, [&] { options_.on_validation(validation); });
  }

  void show_samples() {
    if (data_.sample_prompts.empty()) return;
    pause();
    write([&](RunFolder& folder) {
      const std::vector<Sample> samples = setup_.write_samples();
      for (const auto& [prompt, text] : samples) {
        inform(log_, on_one_line(fmt::format("sample: {} «{}»", prompt, text)));
      }
      folder.add_samples(progress_.step, samples);
    });
  }

  void save() {
    pause();
    const Clock::time_point paused_at = Clock::now();
    if (unsaved_ && config_.checkpoints) writer_.save(step_, progress_);
    next_checkpoint_ = Clock::now() + std::max<Clock::duration>(kCheckpointInterval,
                                                                25 * (Clock::now() - paused_at));
    unsaved_ = false;
  }

  /// Saves after a failure that leaves the weights good, such as a bad token deep in the data.
  /// After any other, the checkpoint that is under way is still finished.
  void rescue(const std::exception& failure) {
    const bool weights_are_good =
        dynamic_cast<const InputError*>(&failure) || dynamic_cast<const OutOfMemory*>(&failure);
    try {
      if (progress_.step > 0 && weights_are_good && is_collective(ranks_, failure)) {
        save();
        writer_.finish(progress_.trend);
      }
      writer_.wait();
      if (progress_.step == 0 && is_new_ && folder_) folder_->discard();
    } catch (const std::exception& error) {
      warn(log_, "could not save: ", error.what());
    }
  }

  Summary summarize() const {
    const Context& context = setup_.context;
    Summary summary{.device = context.device(),
                    .device_name = context.device_name(),
                    .amp = setup_.parameters.amp(),
                    .progress = progress_,
                    .finished = !has_steps_left(),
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
  const Logger& log_;
  Setup setup_;
  Config config_;
  BestMetric best_metric_{config_.best_metric};

  RunProgress progress_;  // its loss and skipped steps lag until `pause`
  bool is_new_;
  bool unsaved_;
  std::optional<RunFolder> folder_;  // on rank 0
  CheckpointWriter writer_{setup_, log_};
  StepTimes times_;
  /// The tokens and FLOPs of each step that is still to be reported.
  std::queue<std::pair<int64_t, double>> work_under_way_;
  double peak_flops_ = peak_flops(setup_.context.device(), setup_.parameters.amp().precision());
  Clock::time_point step_started_;
  Clock::time_point next_checkpoint_ = Clock::now() + kCheckpointInterval;
  bool paused_ = true;
  TrainStep step_;  // last, since it reports its last steps as it goes
};

}  // namespace

RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       const RunOptions& options) {
  return Trainer{job, earlier, options}.train();
}

}  // namespace hs
