#pragma once

#include <cstdint>
#include <vector>

namespace hs {

/// Elements of an arena.
struct Stretch {
  int64_t end() const { return begin + size; }

  int64_t begin;
  int64_t size;
};

/// How the arenas are cut into buckets, whatever parameters lie there. If the optimizer's state is
/// sharded, a rank owns an equal slice of each bucket, and has moments for only those.
class Partition {
 public:
  /// Elements that this rank owns, and where their moments begin.
  struct Piece : Stretch {
    int64_t moments;
  };

  /// `size` is a multiple of `shards` times the arenas' alignment.
  Partition(int64_t size, int64_t bucket_size, int64_t shard, int64_t shards);

  std::vector<Stretch> buckets() const;
  Stretch slice_of(const Stretch& bucket) const;
  std::vector<Piece> owned_of(const Stretch& stretch) const;
  bool is_sharded() const { return shards_ > 1; }
  int64_t owned_size() const { return size_ / shards_; }

 private:
  Stretch bucket_at(int64_t begin) const;

  int64_t size_;
  int64_t bucket_size_;
  int64_t shard_;
  int64_t shards_;
};

}  // namespace hs
