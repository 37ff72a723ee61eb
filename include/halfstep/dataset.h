#pragma once

#include <functional>
#include <span>
#include <vector>

#include "halfstep/batch.h"

namespace [[gnu::visibility("default")]] hs {

/// Examples of your own, numbered from 0.
struct Dataset {
  int64_t size = 0;
  /// Makes the batch of those examples on the context. The same indices must give the same batch,
  /// or a resumed run differs from an unbroken one.
  std::function<Batch(const Context& context, std::span<const int64_t> indices)> collate{};
};

struct DatasetBatchOptions {
  int64_t batch_size = 32;
  /// A new order each epoch, for which the host holds 8 bytes an example.
  bool shuffle = true;
  uint64_t seed = 0;
};

/// Endless batches of a dataset. All are full, so one may span two epochs. The context's ranks take
/// consecutive batches, in their order.
class DatasetBatches {
 public:
  DatasetBatches(Context context, Dataset dataset, const DatasetBatchOptions& options = {});

  Batch next();

  /// The number of examples given so far, to all ranks. Their order does not depend on
  /// `batch_size`.
  int64_t position() const { return position_; }
  void seek(int64_t position);

 private:
  int64_t index_at(int64_t position);

  Context context_;
  Dataset dataset_;
  DatasetBatchOptions options_;
  int64_t position_ = 0;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;  // of this epoch
};

}  // namespace hs
