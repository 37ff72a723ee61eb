#pragma once

#include <future>
#include "models/loading/lora_file.h"
#include "run/data/tokenizer_choice.h"
#include "run/training/job.h"
#include "run/training/reference_scores.h"

namespace hs {

/// How a run gets its task and its model, with the weights of `resumed` or else of
/// `model.init_from`.
class ModelSource {
 public:
  /// Unless the program brings its own model, it gives `config` the shape of those weights.
  ModelSource(Config& config, const RunOptions& program, const RunFiles& files,
              const std::optional<Checkpoint>& resumed);

  const Task& task() const { return task_; }
  ModelsTokenizer tokenizer() const;
  /// Those of its head, which the data's may replace.
  std::vector<std::string> labels() const;
  /// Gives it the data's labels, and settles `lora.tokens`. It logs what of the model is then new,
  /// what of its weights is left out, and whether the tokenizer seems to be another's.
  void fit_to(const TaskData& data, Config& config, const Logger& log);

  // The config that these take has the model's shape settled.

  void score_references(const Config& config, const Logger& log) const;
  BuiltModel build(Parameters& parameters, const Config& config, const TaskData& data) const;
  void keep_base(const std::filesystem::path& checkpoints) const;
  /// Writes into a checkpoint what it takes to build the model again.
  void describe(const std::filesystem::path& folder, const Config& config,
                const TaskData& data) const;

 private:
  void attach_reference(const Config& config);

  bool is_resumed_;
  Task task_;
  std::optional<SavedModel> saved_;
  std::shared_ptr<ReferenceScores> reference_;
  /// Its checksums are found while the run trains, and never in a dry run.
  std::shared_future<BaseReference> lora_base_;
  mutable std::shared_future<void> hashing_;
  bool is_base_a_checkpoint_ = false;
  // These two take the place of `saved_` for a program's own model.
  ModelBuilder own_model_;
  std::optional<Checkpoint> own_weights_;
};

}  // namespace hs
