// Where a model keeps the keys and values of the tokens that it has read.
#pragma once

#include <memory>
#include <vector>

#include "halfstep/attention.h"

namespace [[gnu::visibility("default")]] hs {

/// Pages of keys and values, for each layer of a model. A copy has its own.
class KvPages {
 public:
  KvPages(int64_t count, int64_t page_size) : count_(count), page_size_(page_size) {}
  KvPages(const KvPages& other);
  KvPages& operator=(const KvPages& other) { return *this = KvPages{other}; }
  KvPages(KvPages&& other) noexcept = default;
  KvPages& operator=(KvPages&& other) noexcept = default;
  ~KvPages() = default;

  int64_t count() const { return count_; }
  int64_t page_size() const { return page_size_; }
  /// A Graph that used the pages must be captured again after either of these.
  void add_pages(int64_t more);
  void lengthen_pages(int64_t more);

  /// [count, page_size, width]. It is allocated at its first use, in the type of `like`.
  const Tensor& layer(size_t index, const Tensor& like, int64_t width);

 private:
  int64_t count_;
  int64_t page_size_;
  std::vector<Tensor> layers_;
};

/// What the rows of a batch have in some pages. The tensors are as in an AttentionCache.
struct CachedRows {
  explicit operator bool() const { return pages != nullptr; }
  /// The most tokens of a row.
  int64_t capacity() const { return pages->page_size() * (table ? table.dim(1) : 1); }
  AttentionCache layer(size_t index, const Tensor& like, int64_t width) const {
    return {pages->layer(index, like, width), 0, lengths, table};
  }

  KvPages* pages = nullptr;
  Tensor lengths{};
  Tensor table{};
  /// As in a QkTransform.
  Tensor last_positions{};
};

/// A page for each row of a batch, for `Backbone::next_logits`. A copy has its own, so the two can
/// go on differently. Until it is cleared, no other model can use it.
class KvCache {
 public:
  /// For up to `capacity` tokens in each row.
  explicit KvCache(int64_t capacity) : pages_(0, capacity) {}

  int64_t length() const { return length_; }
  int64_t capacity() const { return pages_.page_size(); }
  void clear() { length_ = 0; }
  /// Makes room for more tokens. A Graph that used the cache must be captured again.
  void grow(int64_t more) { pages_.lengthen_pages(more); }

 private:
  friend class Backbone;

  std::shared_ptr<const void> model_;
  int64_t length_ = 0;
  KvPages pages_;
  KvPages source_pages_{0, 0};
  Tensor source_lengths_;
};

}  // namespace hs
