#include "src/runtime/allocator.h"

#include "halfstep/error.h"
#include "src/base/text.h"

namespace hs {

Allocator::Allocator(Device device, std::shared_ptr<Backend> backend, const Recorder& recorder,
                     OverwriteLog& overwrites)
    : device_(device), backend_(std::move(backend)), recorder_(recorder), overwrites_(overwrites) {}

Memory Allocator::allocate(int64_t bytes) {
  Recording* recording = recorder_.recording();
  Pool& pool = recording ? *recording->pool : *pool_;
  return noted(override_ && !recording ? override_(bytes) : allocate_from(pool, bytes), pool,
               bytes);
}

Memory Allocator::allocate_pinned(int64_t bytes, int processes) {
  const Recording* recording = recorder_.recording();
  Pool& pool = (recording ? recording->pool : pool_)->pinned();
  // The system cannot swap it out, and would sooner kill the process than refuse it.
  if (pool.stats().live_bytes + bytes > host_memory_limit() / 3 / processes) return nullptr;
  Memory memory = pool.allocate(bytes);
  return memory ? noted(std::move(memory), pool, bytes) : nullptr;
}

Memory Allocator::upload_constant(const void* values, int64_t bytes) {
  Memory memory = allocate_from(*pool_, bytes);
  overwrites_.forget(ByteRange::of(memory.get(), bytes));
  backend_->upload(memory.get(), values, bytes);
  return memory;
}

Memory Allocator::noted(Memory memory, const Pool& pool, int64_t bytes) {
  const ByteRange range = ByteRange::of(memory.get(), bytes);
  overwrites_.forget(range);
  if (Recording* recording = recorder_.recording()) {
    recording->held.insert(pool.segment_of(memory.get()).memory);
    recording->written.insert(range);
    recording->allocations[memory.get()] = memory;
  }
  return memory;
}

Memory Allocator::allocate_from(Pool& pool, int64_t bytes) {
  if (Memory memory = pool.allocate(bytes)) return memory;
  trim();
  if (Memory memory = pool.allocate(bytes)) return memory;
  throw OutOfMemory{"out of memory on " + to_string(device_) + ": " + mebibytes(bytes) +
                    " more are needed, but " + mebibytes(backend_->free_bytes()) +
                    " are free, with " + mebibytes(stats_->reserved_bytes) +
                    " taken; try a smaller batch or model" +
                    (device_.is_cuda() ? "" : ulimit_note())};
}

}  // namespace hs
