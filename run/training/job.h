#pragma once

#include "halfstep/run.h"
#include "run/config/config.h"
#include "run/data/task_data.h"
#include "run/folder/run_folder.h"
#include "run/training/task_model.h"

namespace hs {

/// The one record that binds a run's data, model, loss and update rule to its config.
struct Job {
  /// Over all ranks; 0 if that is not known.
  int64_t tokens_per_step() const { return config.sequences_per_step() * data.tokens_per_example; }
  /// The same with batches of one shape, its largest, as measuring time or memory needs.
  Job in_one_shape() const;

  /// With the model's shape settled.
  Config config;
  TaskData data;
  /// It also loads the weights to start from.
  std::function<BuiltModel(Parameters&, const Config&)> build_model;
  /// Writes what a checkpoint says of the model besides its weights. Any thread may call it.
  std::function<void(const std::filesystem::path& folder)> describe_model;
  /// Puts among a run's checkpoints what they need of a model that another run may remove.
  std::function<void(const std::filesystem::path& checkpoints)> keep_base;
  UpdateRule update_rule = UpdateRule::adam();
};

/// What the device must have room for.
enum class Resident : uint8_t { nothing, weights };

/// Each part comes from `program` if it brings one, and else from the config. The model's weights
/// and tokenizer, and a built-in model's shape, are those of `resumed` if there is one, else
/// those of `model.init_from`, else new.
Job make_job(Config config, Resident resident, const RunOptions& program,
             const std::optional<Checkpoint>& resumed = {});

/// Throws InputError unless `program` brings the very parts that the run of `stored` had from its
/// own.
void require_same_program(const Config& stored, const RunOptions& program);

/// Trains, validates and writes the run's folder. It speaks only through the log and the callbacks
/// of `options`. With `earlier`, the job's model must have the weights of its checkpoint.
RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       const RunOptions& options);

DryRunResult dry_run(const Job& job, const Logger& log);

}  // namespace hs
