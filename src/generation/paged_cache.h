#pragma once

#include <utility>

#include "halfstep/generate.h"
#include "src/generation/page_pool.h"

namespace hs {

/// The pages on the device, and the host's account of them.
struct PagedCache {
  /// Empties `from`, so that a call which throws leaves no page known that was never written.
  static std::shared_ptr<PagedCache> take(PromptCache* from, const Backbone& model) {
    std::shared_ptr<PagedCache> kept = from ? std::exchange(from->kept_, {}) : nullptr;
    if (kept && kept->model == model.identity()) return kept;
    return std::make_shared<PagedCache>(PagedCache{model.identity()});
  }

  static void keep(std::shared_ptr<PagedCache> cache, PromptCache* in) {
    if (in) in->kept_ = std::move(cache);
  }

  std::shared_ptr<const void> model;
  PagePool pool{};
  KvPages pages{pool.size(), kPageTokens};
};

}  // namespace hs
