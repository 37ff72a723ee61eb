#include <numeric>

#include "halfstep/dataset.h"
#include "src/base/host_random.h"
#include "src/base/require.h"

namespace hs {

DatasetBatches::DatasetBatches(Context context, Dataset dataset, const DatasetBatchOptions& options)
    : context_(std::move(context)), dataset_(std::move(dataset)), options_(options) {
  require(dataset_.size > 0 && dataset_.collate, "DatasetBatches",
          "a dataset needs at least one example, and a collate function");
  require(options.batch_size > 0, "DatasetBatches", "batch_size must be positive");
}

int64_t DatasetBatches::index_at(int64_t position) {
  const int64_t epoch = position / dataset_.size;
  if (!options_.shuffle) return position % dataset_.size;
  if (std::exchange(epoch_, epoch) != epoch) {
    HostRandom random{options_.seed, RandomUse::data_order, static_cast<uint64_t>(epoch)};
    order_ = random.permutation(dataset_.size);
  }
  return order_[position % dataset_.size];
}

Batch DatasetBatches::next() {
  const Ranks& ranks = context_.ranks();
  std::vector<int64_t> indices(options_.batch_size);
  std::iota(indices.begin(), indices.end(), position_ + ranks.rank() * options_.batch_size);
  for (int64_t& index : indices) index = index_at(index);
  Batch batch = dataset_.collate(context_, indices);
  position_ += ranks.count() * options_.batch_size;
  return batch;
}

void DatasetBatches::seek(int64_t position) {
  require(position >= 0, "DatasetBatches", "cannot seek to ", position);
  position_ = position;
}

}  // namespace hs
