#include "src/runtime/executor.h"

namespace hs {

void Executor::hold(const Memory& memory, int64_t bytes) {
  Recording* recording = recorder_.recording();
  if (recording && !recording->allocations.contains(memory.get())) recording->held.insert(memory);
  streams_.hold(memory, bytes);
}

Recording Executor::record(std::shared_ptr<Pool> pool, const std::function<void()>& work) {
  return recorder_.record(std::move(pool), [&] {
    allocator_.trim();
    try {
      work();
    } catch (...) {
      // Into the recording that is dropped, or the next one would wait for its work.
      streams_.join_side();
      streams_.join_network();
      throw;
    }
    if (observer_) observer_(nullptr);
  });
}

void Executor::observe_launches(Observer observer) {
  streams_.serialize(observer != nullptr);
  observer_ = std::move(observer);
}

}  // namespace hs
