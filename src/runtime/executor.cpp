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
      streams_.join_transfers();
      throw;
    }
    streams_.join_transfers();
    if (observer_) observer_(nullptr);
  });
}

void Executor::record_loop(int64_t count, const Command& body, Loop::Driver driver) {
  Recording& recording = *recorder_.recording();
  // Each stretch becomes a graph of its own, which must end with all its streams joined.
  const auto end_stretch = [&] {
    streams_.join_side();
    streams_.join_transfers();
    return std::ssize(recording.commands);
  };
  const int64_t begin = end_stretch();
  const double flops_before = flops_;
  body();
  recording.loop = Loop{begin, end_stretch(), std::move(driver)};
  flops_ += static_cast<double>(count - 1) * (flops_ - flops_before);
}

void Executor::observe_launches(Observer observer) {
  streams_.serialize(observer != nullptr);
  observer_ = std::move(observer);
}

}  // namespace hs
