#include "halfstep/data.h"

#include <algorithm>
#include <utility>

#include "halfstep/ops.h"
#include "src/io/files.h"
#include "src/io/host_random.h"
#include "src/tensor/require.h"

namespace hs {
namespace {

/// The elements of `container`, keeping it alive.
template <class Container>
std::shared_ptr<const void> share(Container container) {
  const auto owner = std::make_shared<const Container>(std::move(container));
  return {owner, owner->data()};
}

}  // namespace

Tokens::Tokens(std::vector<int32_t> ids) : size_(std::ssize(ids)) { ids_ = share(std::move(ids)); }

Tokens Tokens::from_text_file(const std::filesystem::path& path) {
  std::string text = read_file(path);
  Tokens tokens;
  tokens.size_ = std::ssize(text);
  tokens.ids_ = share(std::move(text));
  tokens.bytes_ = true;
  return tokens;
}

int32_t Tokens::operator[](int64_t index) const {
  return bytes_ ? static_cast<const uint8_t*>(ids_.get())[first_ + index]
                : static_cast<const int32_t*>(ids_.get())[first_ + index];
}

Tokens Tokens::slice(int64_t begin, int64_t end) const {
  require(0 <= begin && begin <= end && end <= size_, "Tokens", begin, " to ", end,
          " is not within ", size_, " tokens");
  Tokens part = *this;
  part.first_ += begin;
  part.size_ = end - begin;
  return part;
}

TokenBatches::TokenBatches(Context context, Tokens tokens, const TokenBatchOptions& options)
    : context_(std::move(context)), tokens_(std::move(tokens)), options_(options) {
  require(options.batch_size > 0 && options.seq_len > 0, "TokenBatches",
          "batch_size and seq_len must be positive");
  require(tokens_.size() > options.seq_len, "TokenBatches", "one sequence takes ",
          options.seq_len + 1, " tokens, but there are ", tokens_.size());
}

void TokenBatches::begin_epoch() {
  const int64_t length = options_.seq_len;
  const int64_t targets = tokens_.size() - 1;
  // Shuffling holds back one sequence's worth of tokens, as room for the offset.
  const int64_t count =
      options_.shuffle ? std::max<int64_t>(1, tokens_.size() / length - 1) : targets / length;
  HostRandom random{options_.seed, RandomUse::data_order, epoch_++};
  const int64_t offset = options_.shuffle ? random.below(targets - count * length + 1) : 0;
  starts_.resize(count);
  for (int64_t i = 0; i < count; ++i) {
    starts_[i] = offset + i * length;
    if (options_.shuffle) std::swap(starts_[i], starts_[random.below(i + 1)]);
  }
  taken_ = 0;
}

int64_t TokenBatches::next_start() {
  if (taken_ == starts_.size()) begin_epoch();
  return starts_[taken_++];
}

Batch TokenBatches::next() {
  const int64_t rows = options_.batch_size;
  const int64_t length = options_.seq_len;
  std::vector<int32_t> ids(2 * rows * length);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = next_start();
    for (int64_t i = 0; i < length; ++i) {
      ids[row * length + i] = tokens_[start + i];
      ids[(rows + row) * length + i] = tokens_[start + i + 1];
    }
  }
  const Tensor both = Tensor::from_ints(context_, {2 * rows, length}, ids);  // one upload
  return {hs::slice(both, 0, rows), hs::slice(both, rows, 2 * rows)};
}

}  // namespace hs
