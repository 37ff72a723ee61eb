// What `auto` comes to for the size of a step. It follows from the data and the epochs alone, so
// that a config gives the same run on any device.
#pragma once

#include "halfstep/task.h"
#include "run/config/config.h"

namespace hs {

/// The most tokens that a row can have.
int64_t longest_row(const Config& config);

/// These two settle `train.tokens_per_step` if it is `auto` and needed. A language model learns
/// from each token, and other tasks from each record.
void choose_step_for_tokens(Config& config, int64_t tokens_of_epoch);
void choose_step_for_records(Config& config, int64_t records, int64_t tokens_of_record);

/// Settles the rows that `train.tokens_per_step` comes to. Without `has_blank_rows`, all ranks must
/// take as many.
void settle_step_rows(Config& config, int64_t tokens_of_row, bool has_blank_rows);

/// Settles `optimizer.lr` for a fine-tune, once the size of a step is known.
void choose_learning_rate(Config& config, const Task& task);

/// Settles `data.val_fraction` for so many records. Fewer will do if each has many targets.
void choose_val_fraction(Config& config, int64_t records, bool scores_each_token);

/// Settles `data.seq_len` and `data.val_fraction` for data that is not records.
void choose_usual_sizes(Config& config);

/// The rows of one of the batches that `train.eval_batches` counts.
int64_t rows_of_eval_batch(const Config& config);

}  // namespace hs
