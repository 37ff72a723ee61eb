#pragma once

#include "halfstep/tensor.h"
#include "src/distributed/communicator.h"
#include "src/runtime/implementation_log.h"
#include "src/runtime/random_generator.h"

namespace hs {

struct AutogradState;

/// The inside of a Context: its parts, each with one job, and each made of those before it.
struct ContextState {
  static ContextState& of(const Context& context) { return *context.state_; }
  /// A context with the settings and library plans of `real`, whose memory is counted but not
  /// taken, and whose kernels are planned but not run.
  static Context dry_run_of(const Context& real);

  /// `cuda` is null on the CPU. `options` has its threads and kernels settled.
  ContextState(Device on_device, const ContextOptions& options, std::shared_ptr<CudaBackend> cuda,
               std::shared_ptr<Backend> memory, bool dry_run);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;

  Device device;
  ContextOptions settings;
  /// The reason to note for a reference path, or for eager steps.
  std::string_view why_reference = "as configured";

  std::shared_ptr<CudaBackend> gpu;
  std::shared_ptr<Backend> backend;
  Communicator communicator;  // outlives all memory, whose release waits for the device
  ImplementationLog log;
  Recorder recorder;
  OverwriteLog overwrites;
  Allocator allocator{device, backend, recorder, overwrites};
  Streams streams{gpu.get(), recorder};
  Executor executor{gpu.get(), settings.threads, recorder, allocator, streams};
  DeviceErrors errors{*backend};
  HostLink host{*backend, recorder, errors};
  RandomGenerator random{allocator, host, settings.seed};

  /// If set, it is told of each tensor that a kernel is about to read.
  std::function<void(const Tensor&)> before_read;
  /// The layer above makes it at its first use.
  std::shared_ptr<AutogradState> autograd;
};

inline ContextState& state_of(const Context& context) { return ContextState::of(context); }

template <class Args>
void launch(const Context& context, const Args& args) {
  state_of(context).executor.launch(args);
}

}  // namespace hs
