#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/task.h"

namespace hs {

/// This rank's batch of the step that follows so many rows of all ranks. The position is all that a
/// resumed run needs.
using BatchAt = std::function<Batch(int64_t position)>;
using TrainingBatches = std::function<BatchAt(const Context& context, int64_t rows)>;

/// How many of `rows` are left at `position` in an epoch of `size`.
inline int64_t rows_within_epoch(int64_t position, int64_t rows, int64_t size) {
  return std::min(rows, size - (position % size));
}

/// For TokenBatches and its like.
template <class Batches, class Source, class Options>
TrainingBatches batches_from(const Source& source, const Options& options) {
  return [source, options](const Context& context, int64_t rows) {
    Options sized = options;
    sized.batch_size = rows;
    return [batches = Batches{context, source, sized}](int64_t position) mutable {
      if (batches.position() != position) batches.seek(position);
      return batches.next();
    };
  };
}

/// How large a batch is that is only scored.
struct BatchLimit {
  int64_t rows_of(int64_t length) const {
    return rows.value_or(std::max<int64_t>(tokens / length, 1));
  }

  int64_t tokens = 1;
  /// In place of `tokens`.
  std::optional<int64_t> rows{};
};

/// Batches that together hold each example once.
struct ValidationBatches {
  int64_t count = 0;
  std::function<Batch(const Context& context, int64_t index)> make;
};

using SizedBatches = std::function<ValidationBatches(BatchLimit)>;

/// A task's data, as the batches that a run takes.
struct TaskData {
  /// These two are for the log.
  std::string description;
  std::string unit;  // of the sizes: tokens, records or examples
  /// Further lines for the log at a run's start.
  std::vector<std::string> notes;

  int64_t training_size = 0;
  int64_t validation_size = 0;
  /// The rows of one pass over the training data; 0 for synthetic data, which has no end.
  int64_t rows_per_epoch = 0;
  /// Whether a step ends where its epoch does.
  bool keeps_epochs_apart = false;
  /// Whether a step can be filled up with rows that have no part in its loss.
  bool has_blank_rows = false;
  /// Changes when the data does. Empty if that cannot be told.
  std::string fingerprint;
  /// 0 if that is not known.
  int64_t tokens_per_example = 0;
  std::optional<Tokenizer> tokenizer;
  /// For each id, whether a record to train on has it. Empty if the data is not records.
  std::vector<bool> seen_ids;

  TrainingBatches training;
  ValidationBatches validation;
  /// If present, it makes `validation`, in batches that suit the device.
  SizedBatches validation_in;

  /// The names of the outputs of the model's head for labels.
  std::vector<std::string> labels;
  /// What samples answer, each with its text for the log.
  std::vector<std::pair<std::string, Example>> sample_prompts;
  /// Where batches vary in shape: the same batches, all padded to that of the longest record.
  TrainingBatches widest_training;
  int64_t widest_length = 0;
};

}  // namespace hs
