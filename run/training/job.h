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
  int64_t tokens_per_step() const { return rows_at(0) * data.tokens_per_example; }
  /// Those of all ranks, in the step that follows so many.
  int64_t rows_at(int64_t position) const;
  /// For steps that are sized by their tokens: settles `data.batch_size`, up to `most_rows`, and
  /// `train.grad_accum`. Which rows a step takes does not depend on them.
  void split_steps(int64_t most_rows);
  /// Validation keeps no activations, so it has room for more than a micro-batch.
  void size_validation();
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
  /// Only for a task with a `reference`: has the starting model score the data, on every rank.
  std::function<void(const Config&, const Logger&)> score_references;
  UpdateRule update_rule = UpdateRule::adam();
  /// The config before any key was settled.
  Config asked{};
};

/// What the device must have room for.
enum class Resident : uint8_t { nothing, weights };

/// Each part comes from `program` if it brings one, and else from the config. The model's weights
/// and tokenizer, and a built-in model's shape, are those of `resumed` if there is one, else
/// those of `model.init_from`, else new.
Job make_job(Config config, Resident resident, const RunOptions& program,
             const std::optional<Checkpoint>& resumed = {});

/// Says what the sizes and intervals that were `auto` have come to.
void log_choices(const Job& job, const Logger& log);

/// Throws InputError unless `program` brings the very parts that the run of `stored` had from its
/// own.
void require_same_program(const Config& stored, const RunOptions& program);

/// Trains, validates and writes the run's folder. It speaks only through the log and the callbacks
/// of `options`. With `earlier`, the job's model must have the weights of its checkpoint.
RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       const RunOptions& options);

DryRunResult dry_run(const Job& job, const Logger& log);

}  // namespace hs
