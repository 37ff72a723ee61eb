#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace hs {

/// A hash table that keeps a few integers for each text. std::unordered_map would spend most of
/// its time on cache misses; here a look-up reads one slot and one entry.
template <class Int>
class TextTable {
 public:
  size_t size() const { return size_; }
  size_t stored_bytes() const { return store_.size() * sizeof(Int); }

  /// The values stay where they are until the next `add`.
  std::optional<std::span<Int>> find(std::string_view text) {
    const Index entry = slot_of(text, hash_of(text)).entry;
    if (entry == kFree) return std::nullopt;
    return std::span{store_}.subspan(entry + kHeader, store_[entry]);
  }

  /// For a text that is not there yet.
  void add(std::string_view text, std::span<const Int> values) {
    if (2 * (size_ + 1) > slots_.size()) grow();
    const auto entry = static_cast<Index>(store_.size());
    store_.resize(entry + kHeader + values.size() + (text.size() + sizeof(Int) - 1) / sizeof(Int));
    store_[entry] = static_cast<Int>(values.size());
    store_[entry + 1] = static_cast<Int>(text.size());
    Int* const text_start = std::ranges::copy(values, store_.data() + entry + kHeader).out;
    text.copy(reinterpret_cast<char*>(text_start), text.size());
    const Index hash = hash_of(text);
    slot_of(text, hash) = {hash, entry};
    ++size_;
  }

  /// Keeps its memory.
  void clear() {
    std::ranges::fill(slots_, Slot{});
    store_.clear();
    size_ = 0;
  }

  /// Calls `visit(text, first value)` for each text.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Slot& slot : slots_) {
      if (slot.entry != kFree) visit(text_at(slot.entry), store_[slot.entry + kHeader]);
    }
  }

 private:
  using Index = std::make_unsigned_t<Int>;

  static constexpr Index kFree = -1;
  static constexpr Index kHeader = 2;

  struct Slot {
    Index hash = 0;
    Index entry = kFree;
  };

  static Index hash_of(std::string_view text) { return std::hash<std::string_view>{}(text); }

  std::string_view text_at(Index entry) const {
    const Int* start = store_.data() + entry + kHeader + store_[entry];
    return {reinterpret_cast<const char*>(start), static_cast<size_t>(store_[entry + 1])};
  }

  Slot& slot_of(std::string_view text, Index hash) {
    const size_t mask = slots_.size() - 1;
    for (size_t place = hash & mask;; place = (place + 1) & mask) {
      Slot& slot = slots_[place];
      if (slot.entry == kFree || (slot.hash == hash && text_at(slot.entry) == text)) return slot;
    }
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.entry != kFree) slot_of(text_at(slot.entry), slot.hash) = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);  // open addressing, at most half full
  /// Each entry is its number of values, its number of bytes, the values and the text.
  std::vector<Int> store_;
  size_t size_ = 0;
};

}  // namespace hs
