#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/kernel.h"
#include "src/runtime/all_cores.h"

namespace hs {

inline constexpr bool kWithCuda = HALFSTEP_WITH_CUDA;

/// Memory that is given back when its last owner lets go.
using Memory = std::shared_ptr<std::byte>;
using Command = std::function<void()>;

/// A point in the device's work that the host can wait for.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Moves the fence behind all work started so far.
  virtual void set() {}
  virtual bool reached() { return true; }
  virtual void wait() {}
};

/// Work runs in order on the main stream. A GPU also has a side stream, for work that nothing is
/// waiting for, and one for its transfers to other ranks and to the host.
enum class Stream : uint8_t { main, side, transfer };

/// What a device offers besides its kernels.
class Backend {
 public:
  static constexpr int64_t kAlignment = 256;

  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual int64_t free_bytes() const = 0;

  /// Null if the device has no room.
  virtual Memory allocate(int64_t bytes) = 0;
  /// The same in the host's memory, where a GPU can copy to and from it while it computes.
  virtual Memory allocate_pinned(int64_t bytes) { return allocate(bytes); }
  /// Zeroed memory that kernels write and the host reads in place. Throws OutOfMemory.
  virtual Memory allocate_mapped(int64_t bytes) = 0;

  /// Whether kernels can read and write at `address`.
  virtual bool reaches(const void* address) const = 0;

  /// `from` may be reused as soon as this returns.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  /// The same for bytes that `read` copies from elsewhere, such as a file, a part on each core.
  virtual void upload_parts(void* to, int64_t bytes, const PartReader& read) {
    read_on_all_cores(to, bytes, read);
  }
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
  virtual void synchronize() = 0;
  virtual std::unique_ptr<Fence> make_fence() = 0;

  /// One command that does what `commands` do.
  virtual Command compile(std::vector<Command> commands) = 0;
};

class CudaBackend : public Backend {
 public:
  using Waiter = std::function<void(const std::function<bool()>& is_done)>;

  /// The compute capability, such as 90.
  virtual int architecture() const = 0;
  /// From now on, `waiter` is called before the host blocks on the GPU. It may poll, and throw.
  virtual void wait_with(Waiter waiter) = 0;

  /// Makes this GPU the calling thread's current one.
  virtual void activate() const = 0;
  virtual kernels::Cuda target(Stream which) const = 0;
  /// Makes `second` wait for all work started on `first`.
  virtual void order(Stream first, Stream second) = 0;
};

/// The machine's memory, or less if a container, a batch system or `ulimit` has set a limit.
int64_t host_memory_limit();
/// For a message on the host's memory: a clause that names the `ulimit` in force, or nothing.
std::string ulimit_note();

std::shared_ptr<Backend> make_cpu_backend(int threads);
/// For one of `processes` that run on the same cores.
int default_cpu_threads(int processes);

/// Stands in for `real` in a dry run.
std::shared_ptr<Backend> make_dry_run_backend(std::shared_ptr<Backend> real);

std::shared_ptr<CudaBackend> make_cuda_backend(int index);

}  // namespace hs
