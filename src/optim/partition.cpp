#include "src/optim/partition.h"

#include <algorithm>

#include "kernels/kernel.h"
#include "src/nn/parameter_store.h"

namespace hs {

Partition::Partition(int64_t size, int64_t bucket_size, int64_t shard, int64_t shards)
    : size_(size),
      bucket_size_(kernels::round_up(bucket_size, shards * Arenas::kAlignment)),
      shard_(shard),
      shards_(shards) {}

Stretch Partition::bucket_at(int64_t begin) const {
  return {begin, std::min(bucket_size_, size_ - begin)};
}

std::vector<Stretch> Partition::buckets() const {
  std::vector<Stretch> all;
  for (int64_t begin = 0; begin < size_; begin += bucket_size_) all.push_back(bucket_at(begin));
  return all;
}

Stretch Partition::slice_of(const Stretch& bucket) const {
  const int64_t size = bucket.size / shards_;
  return {bucket.begin + shard_ * size, size};
}

std::vector<Partition::Piece> Partition::owned_of(const Stretch& stretch) const {
  if (!is_sharded()) return {{stretch, stretch.begin}};
  std::vector<Piece> pieces;
  for (int64_t bucket = stretch.begin / bucket_size_ * bucket_size_; bucket < stretch.end();
       bucket += bucket_size_) {
    const Stretch slice = slice_of(bucket_at(bucket));
    const int64_t begin = std::max(slice.begin, stretch.begin);
    const int64_t end = std::min(slice.end(), stretch.end());
    if (begin < end)
      pieces.push_back({{begin, end - begin}, bucket / shards_ + begin - slice.begin});
  }
  return pieces;
}

}  // namespace hs
