#include "src/runtime/allocator.h"

#include "halfstep/error.h"
#include "src/base/text.h"

namespace hs {

Allocator::Allocator(Device device, std::shared_ptr<Backend> backend, const Recorder& recorder,
                     OverwriteLog& overwrites)
    : device_(device), backend_(std::move(backend)), recorder_(recorder), overwrites_(overwrites) {}

Memory Allocator::allocate(int64_t bytes) {
  Recording* recording = recorder_.recording();
  Memory memory = recording   ? allocate_for(*recording, bytes)
                  : override_ ? override_(bytes)
                              : allocate_from(*pool_, bytes);
  overwrites_.forget(ByteRange::of(memory.get(), bytes));
  return memory;
}

Memory Allocator::upload_constant(const void* values, int64_t bytes) {
  Memory memory = allocate_from(*pool_, bytes);
  overwrites_.forget(ByteRange::of(memory.get(), bytes));
  backend_->upload(memory.get(), values, bytes);
  return memory;
}

Memory Allocator::allocate_for(Recording& recording, int64_t bytes) {
  Memory memory = allocate_from(*recording.pool, bytes);
  recording.held.insert(recording.pool->segment_of(memory.get()).memory);
  recording.written.insert(ByteRange::of(memory.get(), bytes));
  recording.allocations[memory.get()] = memory;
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
