// The numbers that a task takes from the model which its run started from. They are found once,
// before training, so no second model is held and none can move.
#pragma once

#include <map>

#include "halfstep/saved_model.h"
#include "halfstep/task.h"
#include "run/config/config.h"

namespace hs {

class ReferenceScores {
 public:
  using Opener = std::function<SavedModel()>;

  /// Null for a task with no `reference`. Otherwise it changes `task`, so that each example and
  /// part that is read is noted here. `open_start` is called only if some score is not known.
  static std::shared_ptr<ReferenceScores> attach(Task& task, Opener open_start);

  /// Takes those that a checkpoint has, if it has any.
  void read(const std::filesystem::path& checkpoint);
  void write(const std::filesystem::path& checkpoint) const;

  /// Finds the others, on the device and in the precision of `run`. Its ranks share the work, so
  /// all of them must call it.
  void score_missing(const Config& run, const Logger& log);

  /// For a TaskModel. A score that has not been found, as in a dry run, is 0.
  std::function<Tensor(const Batch&)> lookup(const Context& context) const;

 private:
  void note(Example& example);
  std::vector<std::span<const Example>> missing_batches();
  std::vector<float> score_own_batches(const std::vector<std::span<const Example>>& batches,
                                       const Config& run, const Logger& log) const;

  decltype(Task::reference) score_;
  Opener open_start_;
  /// From the hash of a sequence to its index, which is its example's one value.
  std::map<uint64_t, size_t> indices_;
  std::vector<float> scores_;
  std::vector<Example> missing_;
};

/// The model that the run of a checkpoint started from.
SavedModel open_starting_model(const Config& run, const SavedModel& checkpoint);

}  // namespace hs
