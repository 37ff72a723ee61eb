#include <algorithm>
#include <utility>

#include "halfstep/data.h"
#include "src/base/host_random.h"
#include "src/base/require.h"
#include "src/data/tokens.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr int64_t kBatchesAhead = 16;

}  // namespace

TokenBatches::TokenBatches(Context context, Tokens tokens, const TokenBatchOptions& options)
    : context_(std::move(context)), tokens_(std::move(tokens)), options_(options) {
  const int64_t length = options.seq_len;
  const int64_t size = tokens_.size();
  require(options.batch_size > 0 && length > 0, "TokenBatches",
          "batch_size and seq_len must be positive");
  require(size > length, "TokenBatches", "one sequence takes ", length + 1,
          " tokens, but there are ", size);
  starts_.resize(sequences_per_epoch(size, options));
}

void TokenBatches::begin_epoch(int64_t epoch) {
  const int64_t length = options_.seq_len;
  const int64_t count = std::ssize(starts_);
  HostRandom random{options_.seed, RandomUse::data_order, static_cast<uint64_t>(epoch)};
  const int64_t offset = options_.shuffle ? random.below(tokens_.size() - count * length) : 0;
  for (int64_t i = 0; i < count; ++i) {
    starts_[i] = offset + i * length;
    if (options_.shuffle) std::swap(starts_[i], starts_[random.below(i + 1)]);
  }
  epoch_ = epoch;
  prefetched_ = 0;
}

bool TokenBatches::is_own(int64_t position) const {
  const Ranks& ranks = context_.ranks();
  return (position - position_) / options_.batch_size % ranks.count() == ranks.rank();
}

int64_t TokenBatches::start_of(int64_t position) {
  const int64_t count = std::ssize(starts_);
  if (position / count != epoch_) begin_epoch(position / count);
  const int64_t index = position % count;
  const int64_t horizon =
      std::min(count, index + kBatchesAhead * options_.batch_size * context_.ranks().count());
  for (prefetched_ = std::max(prefetched_, index); prefetched_ < horizon; ++prefetched_) {
    if (!is_own(position + prefetched_ - index)) continue;
    tokens_.prefetch(starts_[prefetched_], starts_[prefetched_] + options_.seq_len + 1);
  }
  return starts_[index];
}

Batch TokenBatches::next() {
  const int64_t rows = options_.batch_size;
  const int64_t length = options_.seq_len;
  const int64_t first = position_ + context_.ranks().rank() * rows;
  std::vector<int32_t> ids(2 * rows * length);
  std::vector<int32_t> sequence(length + 1);
  for (int64_t row = 0; row < rows; ++row) {
    tokens_.read(start_of(first + row), sequence, options_.vocab_size);
    std::copy_n(sequence.begin(), length, ids.begin() + row * length);
    std::copy_n(sequence.begin() + 1, length, ids.begin() + (rows + row) * length);
  }
  const Tensor both = Tensor::from_ints(context_, {2 * rows, length}, ids);  // one upload
  position_ += rows * context_.ranks().count();
  return {view_of(both, {rows, length}), view_of(both, {rows, length}, rows * length)};
}

void TokenBatches::seek(int64_t position) {
  require(position >= 0, "TokenBatches", "cannot seek to ", position);
  position_ = position;
  prefetched_ = 0;
}

}  // namespace hs
