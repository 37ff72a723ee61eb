#include "src/runtime/pool.h"

#include <algorithm>
#include <utility>

namespace hs {
namespace {

constexpr int64_t kLargestSmall = 256 << 10;
constexpr int64_t kSmallSegment = 1 << 20;
constexpr int64_t kLargeGranule = 2 << 20;  // what a GPU's driver rounds to anyway

}  // namespace

Pool::Pool(std::shared_ptr<Backend> backend, std::shared_ptr<MemoryStats> stats, bool is_pinned)
    : backend_(std::move(backend)), stats_(std::move(stats)), is_pinned_(is_pinned) {}

Pool::~Pool() { stats_->reserved_bytes -= bytes(); }

Memory Pool::allocate(int64_t bytes) {
  bytes = kernels::round_up(std::max<int64_t>(bytes, 1), Backend::kAlignment);
  BySize& candidates = bytes <= kLargestSmall ? free_small_ : free_large_;
  if (candidates.lower_bound({bytes, nullptr}) == candidates.end() && !grow(bytes)) return nullptr;
  std::byte* address = candidates.lower_bound({bytes, nullptr})->second;
  if (const int64_t spare = mark_used(address) - bytes; spare > 0) {
    mark_free(address + bytes, spare);
  }

  stats_->live_tensors += 1;
  stats_->live_bytes += bytes;
  stats_->peak_bytes = std::max(stats_->peak_bytes, stats_->live_bytes);
  return {address,
          [pool = shared_from_this(), bytes](std::byte* at) { pool->give_back(at, bytes); }};
}

Pool& Pool::pinned() {
  if (!pinned_) pinned_ = std::make_shared<Pool>(backend_, std::make_shared<MemoryStats>(), true);
  return *pinned_;
}

int64_t Pool::bytes() const {
  int64_t total = 0;
  for (const auto& [address, segment] : segments_) total += segment.bytes;
  return total;
}

void Pool::trim() {
  std::erase_if(segments_, [&](const auto& entry) {
    const Segment& segment = entry.second;
    const auto piece = free_.find(segment.memory.get());
    if (piece == free_.end() || piece->second != segment.bytes) return false;
    if (segment.memory.use_count() > 1) return false;
    stats_->reserved_bytes -= mark_used(segment.memory.get());
    return true;
  });
}

const Pool::Segment& Pool::segment_of(const std::byte* address) const {
  return std::prev(segments_.upper_bound(address))->second;
}

Pool::BySize& Pool::sizes_around(const std::byte* address) {
  return segment_of(address).bytes == kSmallSegment ? free_small_ : free_large_;
}

bool Pool::grow(int64_t bytes) {
  bytes = bytes <= kLargestSmall ? kSmallSegment : kernels::round_up(bytes, kLargeGranule);
  Memory memory = is_pinned_ ? backend_->allocate_pinned(bytes) : backend_->allocate(bytes);
  std::byte* address = memory.get();
  if (!address) return false;
  segments_.emplace(address, Segment{std::move(memory), bytes});
  stats_->reserved_bytes += bytes;
  mark_free(address, bytes);
  return true;
}

void Pool::mark_free(std::byte* address, int64_t bytes) {
  free_.emplace(address, bytes);
  sizes_around(address).emplace(bytes, address);
}

int64_t Pool::mark_used(std::byte* address) {
  const int64_t bytes = free_.extract(address).mapped();
  sizes_around(address).erase({bytes, address});
  return bytes;
}

void Pool::give_back(std::byte* address, int64_t bytes) {
  stats_->live_tensors -= 1;
  stats_->live_bytes -= bytes;
  // Segments may happen to touch; pieces never merge across that border.
  std::byte* end = address + bytes;
  if (free_.contains(end) && !segments_.contains(end)) end += mark_used(end);
  const auto after = free_.lower_bound(address);
  if (after != free_.begin() && !segments_.contains(address)) {
    const auto [start, size] = *std::prev(after);
    if (start + size == address) address -= mark_used(start);
  }
  mark_free(address, end - address);
}

}  // namespace hs
