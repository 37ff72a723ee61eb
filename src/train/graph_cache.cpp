#include "src/train/graph_cache.h"

#include <algorithm>

#include "src/base/require.h"
#include "src/distributed/agreement.h"
#include "src/tensor/batch_layout.h"

namespace hs {
namespace {

int64_t count_elements(const Batch& batch) {
  int64_t count = 0;
  for (const auto& [name, tensor] : batch.tensors()) count += tensor.size();
  return count;
}

}  // namespace

GraphCache::GraphCache(Context context, Ranks ranks, int64_t capacity, Work work)
    : context_(std::move(context)),
      ranks_(std::move(ranks)),
      capacity_(capacity),
      work_(std::move(work)),
      pool_(state_of(context_).allocator.make_pool()) {}

double GraphCache::run(const Batch& batch, const std::string& variant) {
  const auto hash = static_cast<int64_t>(std::hash<std::string>{}(layout_of(batch) + variant));
  const std::vector<int64_t> key = all_gather(ranks_, hash);
  if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    add(key, batch);
  }
  copy_batch(batch, entries_.front().batch);
  entries_.front().graph.replay();
  return entries_.front().flops;
}

bool GraphCache::would_crowd_the_device(const Batch& batch) const {
  const auto is_smaller = [&](const Entry& entry) {
    return count_elements(entry.batch) < count_elements(batch);
  };
  return std::ranges::all_of(entries_, is_smaller) &&
         pool_->bytes() > state_of(context_).backend->free_bytes() / 4;
}

void GraphCache::add(const std::vector<int64_t>& key, const Batch& batch) {
  if (on_any_rank(ranks_, would_crowd_the_device(batch))) entries_.clear();
  if (std::ssize(entries_) == capacity_) {
    entries_.pop_back();
    note_recapturing(concatenate("batches come in more shapes than max_graphs, which is ",
                                 capacity_, "; pad them to fewer, or raise it"));
  }
  try {
    entries_.push_front(capture(key, batch));
  } catch (const OutOfMemory&) {
    // With ranks, the others would not join a second try.
    if (entries_.empty() || ranks_.count() > 1) throw;
    entries_.clear();
    entries_.push_front(capture(key, batch));
    note_recapturing("the device has no room for the graphs of all shapes at once");
  }

  const bool leaves_tensors = on_any_rank(ranks_, entries_.front().graph.leaves_tensors());
  if (leaves_tensors && entries_.size() > 1) {
    entries_.erase(std::next(entries_.begin()), entries_.end());
    note_recapturing(
        "the loss function keeps a tensor that it made, which another graph could overwrite; make "
        "that tensor outside, and fill it with copy_from");
  }
}

GraphCache::Entry GraphCache::capture(std::vector<int64_t> key, const Batch& batch) {
  pool_->trim();  // of what only the graphs that have gone were using
  const Batch fixed = allocate_like(batch);
  const Executor& executor = state_of(context_).executor;
  const double flops_before = executor.flops();
  // Named, since GCC 11 would leak the batch from a returned list if the capture threw.
  Entry entry{std::move(key), fixed, CapturedGraph{context_, pool_, [&] { work_(fixed); }},
              executor.flops() - flops_before};
  return entry;
}

void GraphCache::note_recapturing(const std::string& reason) const {
  state_of(context_).log.note("step", "captured again as shapes return", reason);
}

}  // namespace hs
