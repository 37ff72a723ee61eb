#include "src/generation/page_pool.h"

#include <algorithm>

namespace hs {

void PagePool::add_pages(int64_t more) {
  for (int64_t i = 0; i < more; ++i) {
    free_.emplace(0, size());
    pages_.emplace_back();
  }
}

int32_t PagePool::allocate() {
  const int32_t page = free_.begin()->second;
  use(page);
  forget(pages_[page]);
  return page;
}

// The last pages of a text are the least likely to be shared, so they are the first to be reused.
void PagePool::release(std::span<const int32_t> pages) {
  for (size_t i = pages.size(); i-- > 0;) {
    Page& page = pages_[pages[i]];
    if (--page.users > 0) continue;
    page.freed_at = page.key ? ++clock_ : 0;
    free_.emplace(page.freed_at, pages[i]);
  }
}

std::vector<int32_t> PagePool::share_prefix(std::span<const int32_t> tokens, bool is_long) {
  std::vector<int32_t> shared;
  for (int64_t prefix = is_long ? -1 : 0; std::ssize(shared) < std::ssize(tokens) / kPageTokens;) {
    const auto found = known_.find(key_of(prefix, tokens, std::ssize(shared)));
    if (found == known_.end()) break;
    prefix = found->second.prefix;
    shared.push_back(found->second.page);
    use(shared.back());
  }
  return shared;
}

void PagePool::publish(std::span<const int32_t> tokens, std::span<const int32_t> pages,
                       bool is_long) {
  int64_t prefix = is_long ? -1 : 0;
  for (int64_t i = 0; i < std::ssize(tokens) / kPageTokens; ++i) {
    const auto [entry, is_new] =
        known_.try_emplace(key_of(prefix, tokens, i), Known{pages[i], ++clock_});
    prefix = entry->second.prefix;
    if (!is_new) continue;
    forget(pages_[pages[i]]);
    pages_[pages[i]].key = entry->first;
  }
}

PagePool::Key PagePool::key_of(int64_t prefix, std::span<const int32_t> tokens, int64_t page) {
  Key key{prefix, {}};
  std::ranges::copy(tokens.subspan(page * kPageTokens, kPageTokens), key.second.begin());
  return key;
}

void PagePool::use(int32_t page) {
  if (pages_[page].users++ == 0) free_.erase({pages_[page].freed_at, page});
}

void PagePool::forget(Page& page) {
  if (page.key) known_.erase(*page.key);
  page.key.reset();
}

}  // namespace hs
