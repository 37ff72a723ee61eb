// Runs that a YAML config describes, as the `train` command makes them. Link halfstep::run.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/dataset.h"
#include "halfstep/inference.h"
#include "halfstep/task.h"
#include "halfstep/train_step.h"

namespace [[gnu::visibility("default")]] hs {

/// Adds a model's tensors to the parameters. It gets the config's `model` keys, to use as it likes.
using ModelBuilder = std::function<Objective(Parameters&, const TransformerConfig&)>;

struct Validation {
  int64_t step = 0;
  float loss = 0;
  std::map<std::string, float> metrics{};
  /// Such as a classifier's precision and recall. Checkpoints do not keep them.
  LabelMetrics by_label{};
  /// For each label, how many of its records were given each label. Empty with over 64 labels.
  std::vector<std::vector<int64_t>> confusion{};
};

struct TrainProgress {
  StepMetrics metrics{};
  int64_t total_steps = 0;
  /// Over all ranks; 0 for a Dataset.
  int64_t tokens_per_step = 0;
  /// Of this rank's matmuls and attention in this step.
  double flops = 0;
  /// The most that its device can do in a second in the run's precision; 0 if that is not known.
  double peak_flops = 0;
};

struct RunOptions {
  /// A YAML file, or the name of a config that ships with Halfstep. To resume, it may be empty.
  std::string config{};
  /// Each of the form key=value, as for --set.
  std::vector<std::string> overrides{};
  /// The folder of a run to go on with.
  std::filesystem::path resume{};

  /// In place of the key `task`. The model is still that of the config.
  std::optional<Task> task{};
  /// In place of the config's model, and of any task.
  ModelBuilder model{};
  /// In place of the config's tokens. Without `validation_data`, `data.val_fraction` of the
  /// examples is held out, as `data.split` says.
  std::optional<Dataset> training_data{};
  std::optional<Dataset> validation_data{};
  /// In place of `optimizer.kind`.
  std::optional<UpdateRule> update_rule{};

  /// Only rank 0 logs. The callbacks below are called on every rank.
  Logger log = print_warnings;
  /// Called for every step in order, up to a few steps after it was started.
  std::function<void(const TrainProgress&)> on_step{};
  std::function<void(const Validation&)> on_validation{};
  /// Asked between steps, and between the batches of a validation, with the number of steps taken.
  /// If it is true on any rank, the run saves and returns.
  std::function<bool(int64_t steps)> should_stop{};
  /// While the run lasts, the first SIGINT, SIGTERM or SIGHUP does the same. It also abandons a
  /// step of many micro-batches that has lasted over a second.
  bool stop_on_signals = true;

  /// By default, `Ranks::from_launcher()`.
  std::optional<Ranks> ranks{};
};

/// A figure that the run was too short for is absent.
struct RunResult {
  /// Empty on all ranks but the first.
  std::filesystem::path folder{};
  std::filesystem::path checkpoint{};
  /// That of `best`, if it was saved.
  std::optional<std::filesystem::path> best_checkpoint{};

  int64_t steps = 0;
  int64_t skipped_steps = 0;
  /// Of the last step.
  std::optional<float> loss{};
  std::optional<Validation> latest{};
  std::optional<Validation> best{};
  std::optional<double> step_ms{};
  std::optional<double> tokens_per_s{};
  MemoryStats memory{};
  /// The signal that stopped the run on any rank, or 0.
  int signal = 0;
};

/// Trains, validates, and writes the run's folder: its config, logs, checkpoints and summary.
RunResult train(const RunOptions& options);

/// What a run would take.
struct DryRunResult {
  Device device{};
  std::string device_name{};
  Amp amp{};
  int64_t parameters = 0;
  /// Over all ranks; 0 for a Dataset.
  int64_t tokens_per_step = 0;
  /// Of matmuls and attention.
  double flops_per_step = 0;
  /// Weights, gradients and the optimizer's state: what no smaller batch can save.
  int64_t state_bytes = 0;
  MemoryStats memory{};
  int64_t free_bytes = 0;
  /// Host memory of rank 0, for the copy that checkpoints are written from while training goes on.
  /// 0 if the run saves only at its end, or if the host has no room.
  int64_t checkpoint_copy_bytes = 0;
};

/// Goes through two steps and a batch of validation as `train` would, with the same allocations and
/// library plans, but with no memory behind the addresses and no kernel started. It writes nothing,
/// and logs a warning if the run would not fit.
DryRunResult dry_run(const RunOptions& options);

}  // namespace hs
