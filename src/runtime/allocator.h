#pragma once

#include "src/runtime/recorder.h"

namespace hs {

/// A context's device memory: from its own pool or, during a capture, from the graph's.
class Allocator {
 public:
  Allocator(Device device, std::shared_ptr<Backend> backend, const Recorder& recorder,
            OverwriteLog& overwrites);

  /// Throws OutOfMemory.
  Memory allocate(int64_t bytes);
  /// In the host's memory, which `processes` may share. Null if it has too little to spare.
  Memory allocate_pinned(int64_t bytes, int processes);
  /// Values that never change, which is why they may be uploaded even during a capture.
  Memory upload_constant(const void* values, int64_t bytes);

  /// An empty pool, for graphs.
  std::shared_ptr<Pool> make_pool() const { return std::make_shared<Pool>(backend_, stats_); }
  /// Gives cached memory back to the device.
  void trim() { pool_->trim(); }
  MemoryStats& stats() const { return *stats_; }

  /// Replaces the pool outside graphs, as the tests do to put guard bytes round each tensor.
  void override_with(std::function<Memory(int64_t)> allocate) { override_ = std::move(allocate); }

 private:
  Memory allocate_from(Pool& pool, int64_t bytes);
  /// Notes new memory of `pool` in the overwrite log, and in the graph that is being captured.
  Memory noted(Memory memory, const Pool& pool, int64_t bytes);

  Device device_;
  std::shared_ptr<Backend> backend_;
  const Recorder& recorder_;
  OverwriteLog& overwrites_;
  std::shared_ptr<MemoryStats> stats_ = std::make_shared<MemoryStats>();
  std::shared_ptr<Pool> pool_ = make_pool();
  std::function<Memory(int64_t)> override_;
};

}  // namespace hs
