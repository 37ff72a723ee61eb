#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "src/generation/sequence.h"

namespace hs {

/// Keeps account of a cache's pages. A full page is known by its tokens and all that came before
/// them, so texts with the same start share it. It stays known until its memory is needed.
class PagePool {
 public:
  /// Never handed out: the rows that only pad a batch write there.
  static constexpr int32_t kScratchPage = 0;

  int64_t size() const { return std::ssize(pages_); }
  int64_t used() const { return size() - std::ssize(free_); }
  void add_pages(int64_t more);

  /// One must be free. Of the known ones, that which has been free longest goes first.
  int32_t allocate();
  void release(std::span<const int32_t> pages);

  /// The known pages with which `tokens` start. The caller must release them. Under LongRoPE, a
  /// text that `is_long` has other keys than a short one with the same start.
  std::vector<int32_t> share_prefix(std::span<const int32_t> tokens, bool is_long = false);
  /// Makes those of `pages` known that `tokens` fill.
  void publish(std::span<const int32_t> tokens, std::span<const int32_t> pages,
               bool is_long = false);

 private:
  /// The prefix before a page, and the page's tokens.
  using Key = std::pair<int64_t, std::array<int32_t, kPageTokens>>;

  struct Known {
    int32_t page;
    /// Never used again, so no page outlives its meaning when one before it is overwritten.
    int64_t prefix;
  };

  struct Page {
    int32_t users = 0;
    /// When a known page became free; 0 for any other.
    int64_t freed_at = 0;
    std::optional<Key> key{};
  };

  static Key key_of(int64_t prefix, std::span<const int32_t> tokens, int64_t page);
  void use(int32_t page);
  void forget(Page& page);

  std::vector<Page> pages_{{.users = 1}};
  std::set<std::pair<int64_t, int32_t>> free_;
  std::map<Key, Known> known_;
  int64_t clock_ = 0;
};

}  // namespace hs
