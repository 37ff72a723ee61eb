// Which rows of records each step takes, and each rank of a step.
#pragma once

#include <span>

#include "run/config/config.h"
#include "run/data/task_data.h"

namespace hs {

/// Whether a batch is padded only as far as its own rows need, or as far as the longest of all.
enum class Shapes : uint8_t { few, one };

/// The rows that records were packed or padded into.
struct RowSource {
  using Indices = std::span<const int64_t>;

  int64_t size = 0;
  /// The batch of the rows `own`, padded as far as all those of the `step` need.
  std::function<Batch(const Context&, Indices own, Indices step)> batch{};
  /// If present, a shuffled step gets rows that are alike in it.
  std::function<std::pair<int64_t, int64_t>(int64_t index)> lengths{};
  /// Whether a row has no part in the loss once its targets are ignored.
  bool has_blank_rows = false;
};

class StepOrder {
 public:
  StepOrder(RowSource source, const Config& config);

  /// Of all ranks. Unless `data.span_epochs` is set, an epoch's last step may have fewer.
  std::vector<int64_t> indices(int64_t position, int64_t rows);

 private:
  /// The first step that lies wholly in the epoch starts at `first`.
  void order_epoch(int64_t first, int64_t rows);

  RowSource source_;
  bool shuffles_;
  bool spans_epochs_;
  uint64_t seed_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

/// The `count` rows of `step` from its `first` on. Past its end they start over, so that the batch
/// has the shape of the others. Those are blank if they can be, and else have a weight of 0.
Batch filled_batch(const Context& context, const RowSource& source, RowSource::Indices step,
                   int64_t first, int64_t count);

TrainingBatches training_batches(const RowSource& source, const Config& config);

}  // namespace hs
