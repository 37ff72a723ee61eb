#pragma once

#include "run/inference/loaded_model.h"
#include "run/inference/question_reader.h"

namespace hs {

struct RowPredictions {
  const LoadedModel& model;
  const ExampleOptions& reading;
  std::optional<int64_t> batch_size;
  /// Gets each, with the fields of its origin first, in the records' order.
  std::function<void(Prediction)> take;
};

/// Answers all the reader's questions in padded batches, a window at a time. Those of a window are
/// sorted by length, and their predictions are given out while the device works on the next.
void predict_rows(QuestionReader& reader, const RowPredictions& options);

}  // namespace hs
