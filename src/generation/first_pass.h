// Fills the cache for sequences that join the batch. It makes no logits: a sequence's last token
// waits for the next step, which all rows take together.
#pragma once

#include "halfstep/backbone.h"
#include "src/generation/sequence.h"

namespace hs {

struct Newcomer {
  const Sequence* sequence;
  /// Its first pages that hold their tokens already, or that a newcomer before it fills.
  int64_t shared_pages;
};

void read_prompts(const Backbone& model, KvPages& pages, std::vector<Newcomer> newcomers);

}  // namespace hs
