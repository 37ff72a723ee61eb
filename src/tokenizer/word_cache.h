#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace hs {

/// The ids of short words that were encoded before, as most words of a text were.
class WordCache {
 public:
  static constexpr size_t kLongestWord = 96;

  /// Appends the word's ids, if they are known.
  bool append_to(std::vector<int32_t>& ids, std::string_view word) const {
    const Slot& slot = slots_[place_of(word, hash_of(word))];
    for (uint32_t i = 0; i < slot.ids; ++i) ids.push_back(store_[slot.offset + i]);
    return slot.bytes > 0;
  }

  /// `word` is not empty.
  void add(std::string_view word, std::span<const int32_t> ids) {
    if (2 * ++words_ > slots_.size() || store_.size() > kMostStored) make_room();
    const uint32_t hash = hash_of(word);
    const size_t offset = store_.size();
    slots_[place_of(word, hash)] = {hash, static_cast<uint32_t>(offset),
                                    static_cast<uint16_t>(word.size()),
                                    static_cast<uint16_t>(ids.size())};
    store_.insert(store_.end(), ids.begin(), ids.end());
    store_.resize(store_.size() + (word.size() + 3) / 4);
    std::memcpy(&store_[offset + ids.size()], word.data(), word.size());
  }

 private:
  static constexpr size_t kMostSlots = 1 << 19;
  static constexpr size_t kMostStored = 1 << 22;

  struct Slot {
    uint32_t hash = 0;
    uint32_t offset = 0;
    uint16_t bytes = 0;  // 0 in a free slot
    uint16_t ids = 0;
  };

  static uint32_t hash_of(std::string_view word) {
    return static_cast<uint32_t>(std::hash<std::string_view>{}(word));
  }

  std::string_view word_in(const Slot& slot) const {
    return {reinterpret_cast<const char*>(&store_[slot.offset + slot.ids]), slot.bytes};
  }

  size_t place_of(std::string_view word, uint32_t hash) const {
    const size_t mask = slots_.size() - 1;
    for (size_t place = hash & mask;; place = (place + 1) & mask) {
      const Slot& slot = slots_[place];
      if (slot.bytes == 0 || (slot.hash == hash && word_in(slot) == word)) return place;
    }
  }

  /// Doubles the table, or starts anew once it is as large as it may get.
  void make_room() {
    if (slots_.size() == kMostSlots || store_.size() > kMostStored) {
      slots_.assign(slots_.size(), {});
      store_.clear();
      words_ = 1;
      return;
    }
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.bytes > 0) slots_[place_of(word_in(slot), slot.hash)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);  // open addressing, at most half full
  std::vector<int32_t> store_;                        // each word's ids, then its bytes
  size_t words_ = 0;
};

/// Keeps a cache from one text to the next. A thread that finds it lent out gets a new one.
class SpareWordCache {
 public:
  std::unique_ptr<WordCache> borrow() {
    const std::scoped_lock lock{mutex_};
    return idle_ ? std::move(idle_) : std::make_unique<WordCache>();
  }

  void give_back(std::unique_ptr<WordCache> cache) {
    const std::scoped_lock lock{mutex_};
    idle_ = std::move(cache);
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<WordCache> idle_;
};

}  // namespace hs
