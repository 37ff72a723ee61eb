#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/device.h"
#include "halfstep/log.h"
#include "halfstep/ranks.h"

namespace hs {
struct ContextState;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// The first GPU if it can be used, else the CPU. The ranks of one machine get one GPU each.
Device best_device(const Ranks& ranks = {});

enum class KernelChoice : uint8_t {
  fused,
  reference,  ///< fused ops composed of plain ones; update rules tensor by tensor
};

/// Which implementation each kind of op gets.
struct Kernels {
  /// Nothing fused and nothing replayed. HALFSTEP_KERNELS=reference in the environment forces it.
  static constexpr Kernels reference() {
    constexpr KernelChoice kPlain = KernelChoice::reference;
    return {kPlain, kPlain, kPlain, kPlain, false};
  }

  KernelChoice norm = KernelChoice::fused;
  KernelChoice adam = KernelChoice::fused;  ///< SGD too
  KernelChoice attention = KernelChoice::fused;
  KernelChoice matmul = KernelChoice::fused;
  /// Whether a TrainStep is replayed as a Graph, or launched kernel by kernel.
  bool graph = true;
};

struct ContextOptions {
  uint64_t seed = 0;
  /// Makes cuDNN's attention backward repeat its bits too, as every other kernel does.
  bool deterministic = false;
  /// For the CPU; 0 takes OpenMP's default, shared out among ranks on the same cores.
  int threads = 0;
  Kernels kernels{};
  /// Told once what implements each op: as a warning, with the reason, if it is not the fast
  /// choice. nullptr is silent.
  Logger log = print_warnings;
  /// With several, optimizers combine their gradients, TokenBatches gives each its own sequences,
  /// each draws its own random numbers, and only rank 0 logs.
  Ranks ranks{};
};

/// A device with its own streams, allocator, library plans and random numbers. Copies refer to the
/// same one. A context and its tensors are for one thread at a time.
class Context {
 public:
  /// Throws InputError, with the cause, if the device cannot be used.
  explicit Context(Device device = best_device(), const ContextOptions& options = {});

  Device device() const;
  /// Such as "NVIDIA H200".
  std::string device_name() const;

  /// Those in force, after the environment has had its say.
  const Kernels& kernels() const;
  const Ranks& ranks() const;

  /// Runs code of your own in order with the library's kernels, or records it if a Graph is being
  /// captured. `stream` is the cudaStream_t to start work on, or null on the CPU.
  void launch(std::function<void(void* stream)> work) const;

  /// Waits for all work that was started.
  void synchronize() const;

  /// Restarts the random numbers of `randn` and dropout.
  void set_seed(uint64_t seed) const;

  MemoryStats memory() const;
  /// Sets the peak to what is live now.
  void reset_peak_memory() const;

  /// The implementations chosen so far, each once.
  std::vector<Implementation> implementations() const;

  bool operator==(const Context&) const = default;

 private:
  friend struct ContextState;

  std::shared_ptr<ContextState> state_;
};

}  // namespace hs
