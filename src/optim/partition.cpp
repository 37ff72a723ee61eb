#include "src/optim/partition.h"

#include <algorithm>

#include "kernels/kernel.h"

namespace hs {

Partition::Partition(int64_t size, int64_t bucket_size, int64_t shard, int64_t shards)
    : size_(size),
      bucket_size_(kernels::round_up(bucket_size, shards * Arena::kAlignment)),
      shard_(shard),
      shards_(shards) {}

Range Partition::bucket_at(int64_t begin) const {
  return {begin, std::min(bucket_size_, size_ - begin)};
}

std::vector<Range> Partition::buckets() const {
  std::vector<Range> all;
  for (int64_t begin = 0; begin < size_; begin += bucket_size_) all.push_back(bucket_at(begin));
  return all;
}

Range Partition::slice_of(const Range& bucket) const {
  const int64_t size = bucket.size / shards_;
  return {bucket.begin + shard_ * size, size};
}

std::vector<Range> Partition::owned_of(const Range& range) const {
  if (shards_ == 1) return {range};
  std::vector<Range> pieces;
  for (int64_t bucket = range.begin / bucket_size_ * bucket_size_; bucket < range.end();
       bucket += bucket_size_) {
    const Range slice = slice_of(bucket_at(bucket));
    const int64_t begin = std::max(slice.begin, range.begin);
    const int64_t end = std::min(slice.end(), range.end());
    if (begin < end) pieces.push_back({begin, end - begin});
  }
  return pieces;
}

}  // namespace hs
