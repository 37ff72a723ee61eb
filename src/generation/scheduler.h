#pragma once

#include <deque>

#include "src/generation/decoder.h"
#include "src/generation/paged_cache.h"

namespace hs {

/// Decides which prompts are in the batch, and gives them pages. A prompt joins when there is a row
/// for it and its answer is likely to fit. If memory runs out all the same, the newest sequences
/// leave the batch, and are read again when there is room.
class Scheduler {
 public:
  Scheduler(const Backbone& model, const GenerateOptions& options, PagedCache& cache);

  void run(const PromptSource& next, const std::function<void(Completion)>& take);

 private:
  /// Adds the next prompt to those that wait. False if there was none.
  bool fetch(const PromptSource& next, bool may_wait);
  void deliver(const std::function<void(Completion)>& take);

  /// The position that the sequence cannot reach without being read again.
  int64_t limit_of(const Sequence& sequence) const;
  /// Sets the steps of the next round, and returns how many more pages those need.
  int64_t plan_round(Sequence& sequence) const;
  /// The same until its answer is as long as the answers so far have been.
  int64_t pages_to_come(const Sequence& sequence) const;
  void extend_batch();
  void admit();
  /// Makes so many pages free in the pool. The device's follow in `fit_device_pages`.
  void reserve(int64_t pages);
  /// `promised` is the batch's `pages_to_come`.
  void fit_device_pages(int64_t promised);
  /// Gives the sequence the pages that `plan_round` counted.
  void allocate(Sequence& sequence);
  void release(Sequence& sequence);
  /// Adds a round's tokens to the text. False if the sequence leaves the batch.
  bool advance(Sequence& sequence, const TokenIds& drawn);

  const Backbone& model_;
  const GenerateOptions& options_;
  PagedCache& cache_;
  PagePool& pool_;
  BatchDecoder decoder_;
  /// The most tokens that the model sees.
  int64_t window_;
  int64_t short_length_;
  int64_t most_rows_ = 0;
  int64_t most_pages_ = 0;

  std::deque<Sequence> waiting_;
  std::vector<Sequence> batch_;
  /// Those that wait for an earlier one to end.
  std::map<int64_t, Completion> ended_;
  int64_t fetched_ = 0;
  int64_t delivered_ = 0;
  int64_t answers_ = 0;
  int64_t tokens_of_answers_ = 0;
};

}  // namespace hs
