// What all that starts from a saved model does alike.
#pragma once

#include "halfstep/inference.h"
#include "run/config/config.h"
#include "run/data/examples.h"
#include "run/training/reference_scores.h"
#include "run/training/task_model.h"

namespace hs {

/// A saved model with its task. No weight has been read, so bad input can still be refused at once.
struct OpenedModel {
  explicit OpenedModel(ModelOptions asked);

  bool is_from_program(ProgramPart part) const;
  /// The one that was asked for, or else the best there is.
  Device device(const Logger& log = nullptr) const;

  /// That of the options, or else the model's own.
  std::optional<Tokenizer> tokenizer() const;
  /// How records are read: as the arguments say, or else as in the run. Throws InputError if there
  /// is no tokenizer.
  ExampleOptions example_options(const RecordFields& fields = {},
                                 std::optional<int64_t> seq_len = {}) const;
  /// `defaults`, under the generation config of `own`, under `chosen`. Throws InputError for a
  /// setting of that config which cannot be followed.
  GenerateOptions generation(const Tokenizer& own, const SamplingChoices& chosen,
                             GenerateOptions defaults = {}) const;
  /// Nothing unless its run started from a model and trained that without adapters. A coarser type
  /// could round away most of what such a run changed.
  std::optional<Precision> precision_of_full_fine_tune() const;
  /// The one that was asked for, or else one that keeps a fine-tune. Nothing for the device's own.
  std::optional<Precision> precision_on(Device device) const;
  /// Throws InputError if the model has fewer positions.
  void require_positions(std::optional<int64_t> seq_len) const;

  /// Throws InputError, which says what the model is, unless `fits`.
  void require_fit(bool fits, const std::string& advice) const;
  /// Throws InputError unless the model has been trained for `task`, as far as can be told.
  void require_head() const;
  /// Finds the reference scores that the examples which have been read still lack.
  void score_references() const;

  ModelOptions options;
  SavedModel saved;
  /// The config of the run that wrote the model, unless it is a Hugging Face folder.
  std::optional<Config> run;
  /// How its records are read and laid out: as in its run or its export, under the overrides.
  DataConfig data;
  Task task;
  /// Null unless the task has a `reference`.
  std::shared_ptr<ReferenceScores> reference;
};

enum class ModelUse : uint8_t { evaluation, prediction };

struct LoadedModel {
  LoadedModel(const OpenedModel& model, const std::optional<Tokenizer>& tokenizer, ModelUse use);

  /// Ends a message about a result that is not finite. It is empty unless fp16 may be the cause.
  std::string advice_on_overflow() const;

  Context context;
  Parameters parameters;
  Objective objective;
};

}  // namespace hs
