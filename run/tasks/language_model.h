// Next-token prediction.
#pragma once

#include "run/tasks/corpus.h"
#include "run/tasks/task_data.h"

namespace hs {

TaskData language_model_data(const Config& config, const Corpus& corpus);

struct SequenceOptions {
  int64_t batch_size = 1;
  int64_t seq_len = 1;
  int64_t vocab_size = INT32_MAX;
};

/// The consecutive whole sequences of `tokens`, or one shorter if they make none.
ValidationBatches consecutive_sequences(const Tokens& tokens, const SequenceOptions& options);

}  // namespace hs
