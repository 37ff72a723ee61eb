#pragma once

#include <map>
#include <memory>
#include <set>

#include "halfstep/device.h"
#include "src/runtime/backend.h"

namespace hs {

/// A caching allocator: takes segments from the device, hands out the best-fitting piece of one,
/// and merges pieces as they come back. A piece is reusable at once, because work runs in order.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  struct Segment {
    Memory memory;
    int64_t bytes;
  };

  /// A context's pools share one `stats`.
  Pool(std::shared_ptr<Backend> backend, std::shared_ptr<MemoryStats> stats,
       bool is_pinned = false);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// Null if the device has no room. The memory keeps the pool alive.
  Memory allocate(int64_t bytes);

  /// Its counterpart in the host's pinned memory, which is counted apart.
  Pool& pinned();

  /// The one that holds an address of this pool.
  const Segment& segment_of(const std::byte* address) const;

  /// Taken from the device.
  int64_t bytes() const;
  const MemoryStats& stats() const { return *stats_; }

  /// Gives wholly free segments back to the device, unless a graph holds them.
  void trim();

 private:
  // Small pieces have segments of their own, so that they do not pin large ones.
  using BySize = std::set<std::pair<int64_t, std::byte*>>;
  using Segments = std::map<const std::byte*, Segment>;

  BySize& sizes_around(const std::byte* address);
  bool grow(int64_t bytes);
  void mark_free(std::byte* address, int64_t bytes);
  int64_t mark_used(std::byte* address);
  void give_back(std::byte* address, int64_t bytes);

  std::shared_ptr<Backend> backend_;
  std::shared_ptr<MemoryStats> stats_;
  bool is_pinned_;
  std::shared_ptr<Pool> pinned_;
  Segments segments_;
  std::map<std::byte*, int64_t> free_;
  BySize free_small_;
  BySize free_large_;
};

}  // namespace hs
