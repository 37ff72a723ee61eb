#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>

namespace hs {

/// Addresses from `begin` up to `end`.
struct ByteRange {
  static ByteRange of(const void* start, int64_t bytes) {
    const auto first = reinterpret_cast<uintptr_t>(start);
    return {first, first + static_cast<uintptr_t>(bytes)};
  }

  bool overlaps(const ByteRange& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
  auto operator<=>(const ByteRange&) const = default;

  uintptr_t begin;
  uintptr_t end;
};

/// When each range of memory was last overwritten in place. It does the job of PyTorch's version
/// counters, but by address, so it tells the slices of one tensor apart and sees through aliases.
class OverwriteLog {
 public:
  /// Nothing is logged, or kept, unless someone holds one of these.
  std::shared_ptr<void> watch();
  bool is_watched() const { return !writes_.expired(); }

  /// A logical clock, which each `note` advances.
  int64_t now() const { return clock_; }

  void note(ByteRange range);
  /// For memory that holds something new.
  void forget(ByteRange range);

  /// Whether a part of `range` was last overwritten later than `after`, and no later than `until`.
  bool was_overwritten(ByteRange range, int64_t after, int64_t until) const;

 private:
  /// The ranges do not overlap.
  using Writes = std::map<ByteRange, int64_t>;

  static Writes::const_iterator first_reaching(const Writes& writes, uintptr_t address);

  std::weak_ptr<Writes> writes_;
  int64_t clock_ = 0;
};

}  // namespace hs
