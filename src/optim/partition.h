#pragma once

#include <vector>

#include "src/nn/arena.h"

namespace hs {

/// How an arena is cut into buckets, whatever parameters lie there. If the optimizer's state is
/// sharded, a rank owns an equal slice of each bucket, and has state for only those.
class Partition {
 public:
  /// `size` is a multiple of `shards` times an arena's alignment.
  Partition(int64_t size, int64_t bucket_size, int64_t shard, int64_t shards);

  std::vector<Range> buckets() const;
  Range slice_of(const Range& bucket) const;
  /// The parts of `range` that this rank owns.
  std::vector<Range> owned_of(const Range& range) const;

 private:
  Range bucket_at(int64_t begin) const;

  int64_t size_;
  int64_t bucket_size_;
  int64_t shard_;
  int64_t shards_;
};

}  // namespace hs
