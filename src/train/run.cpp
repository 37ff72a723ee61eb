#include "src/train/run.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "halfstep/error.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "src/io/model_shape.h"
#include "src/nn/finite.h"
#include "src/runtime/rank_group.h"
#include "src/train/evaluate.h"
#include "src/train/rehearse.h"
#include "src/train/step_times.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

Config resolved(Config config, const Context& context) {
  config.device = context.device();  // for rank 0, which writes it, the first GPU
  config.precision = chosen_precision(config.precision, context.device());
  config.kernels = context.kernels();
  return config;
}

class Run {
 public:
  Run(const Job& job, const std::optional<EarlierRun>& earlier, RunObserver& observer)
      : corpus_(job.corpus),
        ranks_(job.config.ranks),
        observer_(observer),
        setup_(make_context(job.config, observer.logger()), job, observer.logger()),
        config_(resolved(job.config, setup_.context)),
        step_(setup_.make_train_step(config_,
                                     [this](const StepMetrics& metrics) { on_step(metrics); })),
        progress_(earlier ? resume(*earlier) : RunProgress{}),
        is_new_(!earlier),
        unsaved_(!earlier || !earlier->checkpoint) {
    progress_.training_tokens = corpus_.training.size();
    progress_.ranks = ranks_.count();
    // After all that can fail, so that a run which cannot start changes nothing.
    together(ranks_, [&] {
      if (ranks_.rank() == 0) folder_.emplace(config_, earlier);
    });
  }

  RunResult train() {
    introduce();
    try {
      check_disk();
      close_step();  // a resumed one may have been stopped before its validation
      while (progress_.step < config_.steps && !on_any_rank(ranks_, observer_.should_stop())) {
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
    return {folder_ ? folder_->path() : "", summary};
  }

 private:
  void info(const std::string& message) { observer_.log(LogLevel::info, message); }

  /// Rank 0 does it, and the others wait to hear how it went.
  void write(const std::function<void(RunFolder&)>& work) {
    together(ranks_, [&] {
      if (folder_) work(*folder_);
    });
  }

  RunProgress resume(const EarlierRun& earlier) {
    if (const auto file = earlier.config_file()) {
      const std::string changes = describe(differences(load_config(*file), config_));
      if (!changes.empty()) {
        observer_.log(LogLevel::warning, "resuming with other settings: " + changes);
      }
    }
    if (!earlier.checkpoint) {
      info("the run has no checkpoint, so it starts again");
      return {};
    }
    const RunProgress& progress = earlier.progress;
    step_.load_state(earlier.checkpoint->file(Checkpoint::kStepState));
    setup_.batches.seek(progress.data_position);
    info("resuming from " + earlier.checkpoint->folder().string());
    if (progress.ranks != ranks_.count()) {
      observer_.log(LogLevel::warning,
                    fmt::format("the ranks were {} and now are {}, so a step takes {} sequences; "
                                "train.grad_accum can make up for that",
                                progress.ranks, ranks_.count(), config_.sequences_per_step()));
    }
    if (progress.training_tokens != corpus_.training.size()) {
      observer_.log(
          LogLevel::warning,
          fmt::format("the data had {} tokens to train on and now has {}, so its order changes",
                      progress.training_tokens, corpus_.training.size()));
    }
    return progress;
  }

  void introduce() {
    const Amp amp = setup_.parameters.amp();
    info(fmt::format("device: {} ({}), {} at {}", to_string(setup_.context.device()),
                     setup_.context.device_name(), name_of(amp.precision()), name_of(amp.level())));
    info(fmt::format("model: {} parameters, a vocabulary of {}", setup_.parameters.count(),
                     corpus_.vocab_size));
    info(fmt::format("data: {}; {} tokens to train on, {} to validate on", corpus_.description,
                     corpus_.training.size(), corpus_.validation.size()));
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
    const int64_t bytes = 12 * setup_.parameters.count();  // the weights and two moments
    write([&](RunFolder& folder) { folder.check_room(held, bytes, observer_.logger()); });
  }

  void take_step() {
    Batch batch;
    together(ranks_, [&] { batch = setup_.batches.next(); });
    step_(batch);
    ++progress_.step;
    progress_.data_position = setup_.batches.position();
    unsaved_ = true;
  }

  void on_step(const StepMetrics& metrics) {
    if (folder_) folder_->metrics().add(metrics);
    if (!std::exchange(paused_, false)) times_.add(metrics.seconds);
    progress_.skipped_steps += metrics.skipped ? 1 : 0;
    progress_.loss = metrics.loss;
    observer_.progress({metrics, config_.steps, config_.tokens_per_step()});
  }

  bool is_due(int64_t every) const {
    return progress_.step >= config_.steps ||
           (every > 0 && progress_.step > 0 && progress_.step % every == 0);
  }

  void close_step() {
    if (is_due(config_.eval_every)) validate();
    const bool is_best = progress_.best && progress_.best->step == progress_.step;
    if (is_due(config_.checkpoint_every) || (is_best && config_.checkpoint_every > 0)) save();
  }

  /// Waits for the steps under way. The next one's time is not a step's.
  void pause() {
    together(ranks_, [&] { step_.finish(); });
    paused_ = true;
  }

  void validate() {
    const int64_t step = progress_.step;
    if (corpus_.validation.size() == 0 || (progress_.latest && progress_.latest->step == step)) {
      return;
    }
    pause();
    const auto [loss, tokens] =
        evaluate(setup_.parameters, setup_.loss, corpus_.validation,
                 {config_.data.batch_size, config_.data.seq_len, corpus_.vocab_size,
                  [this] { return observer_.should_stop(); }});
    if (tokens == 0) return;
    progress_.latest = {step, loss};
    if (loss < (progress_.best ? progress_.best->loss : INFINITY)) {
      progress_.best = progress_.latest;
    }
    unsaved_ = true;
    write([validation = Validation{step, loss}](RunFolder& folder) {
      folder.metrics().add(validation);
    });
    observer_.log(std::isfinite(loss) ? LogLevel::info : LogLevel::warning,
                  fmt::format("step {}: validation loss {:.4f}", step, loss));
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
    for (NamedTensor& weight : weights) {
      weight.tensor = cast(weight.tensor.detach(), DType::fp32);  // O3 has no masters
    }
    save_safetensors(folder / Checkpoint::kWeights, weights);
    write_model_shape(folder / Checkpoint::kShape, config_.model);
    if (corpus_.tokenizer) corpus_.tokenizer->save(folder / Checkpoint::kTokenizer);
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
      if (progress_.step > 0 && weights_are_good && is_shared(ranks_, failure)) save();
      if (progress_.step == 0 && is_new_ && folder_) folder_->discard();
    } catch (const std::exception& error) {
      observer_.log(LogLevel::warning, std::string{"could not save: "} + error.what());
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
      summary.tokens_per_s = static_cast<double>(config_.tokens_per_step()) / *seconds;
    }
    return summary;
  }

  const Corpus& corpus_;
  Ranks ranks_;
  RunObserver& observer_;
  Setup setup_;
  Config config_;
  TrainStep step_;
  RunProgress progress_;  // its loss and skipped steps lag until `pause`
  bool is_new_;
  bool unsaved_;
  std::optional<RunFolder> folder_;  // on rank 0
  StepTimes times_;
  bool paused_ = true;
};

}  // namespace

RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       RunObserver& observer) {
  try {
    return Run{job, earlier, observer}.train();
  } catch (const OutOfMemory& error) {
    std::string message = error.what();
    try {
      message += ". " + advice_on_memory(job.config, rehearse(job, nullptr));
    } catch (const Error& too_large_to_plan) {
      observer.log(LogLevel::info, std::string{"a dry run fails too: "} + too_large_to_plan.what());
    }
    throw OutOfMemory{message};
  }
}

}  // namespace hs
