#pragma once

#include "src/runtime/allocator.h"
#include "src/runtime/streams.h"
#include "src/runtime/trace_range.h"

namespace hs {

/// Launches kernels: picks the back end and the stream, and gives them their workspace.
class Executor {
 public:
  /// `gpu` is null on the CPU, which uses `threads`.
  Executor(CudaBackend* gpu, int threads, Recorder& recorder, Allocator& allocator,
           Streams& streams)
      : gpu_(gpu),
        threads_(threads),
        recorder_(recorder),
        allocator_(allocator),
        streams_(streams) {}

  /// Runs a kernel on this device, or records it if a graph is being captured.
  template <class Args>
  void launch(const Args& args) {
    with_target([&](auto target) { launch_on(target, args); });
  }

  /// The same for a kernel that exists only for CUDA.
  template <class Args>
  void launch_on_gpu(const Args& args) {
    if constexpr (kWithCuda) launch_on(gpu_target(), args);
  }

  /// The same for a kernel of the CPU whose GPU versions come from a table.
  template <class Args>
  void launch_on_cpu(const Args& args) {
    launch_on(kernels::Cpu{.threads = threads_}, args);
  }

  /// What `question` says of this GPU's kernels::Cuda; false on the CPU.
  template <class Question>
  bool ask_gpu(const Question& question) const {
    if constexpr (kWithCuda) {
      if (gpu_) return question(gpu_target());
    }
    return false;
  }

  /// Calls `function` with the kernels::Cpu or kernels::Cuda that the next launch will get.
  template <class Function>
  decltype(auto) with_target(const Function& function) {
    if constexpr (kWithCuda) {
      if (gpu_) return function(gpu_target());
    }
    return function(kernels::Cpu{.threads = threads_});
  }

  /// Declares that the next kernels touch `bytes` of `memory`, so that it outlives them.
  void hold(const Memory& memory, int64_t bytes);

  /// Lists the launches of `work`, with its memory taken from `pool`.
  Recording record(std::shared_ptr<Pool> pool, const std::function<void()>& work);

  /// Not while launches are observed, since then each needs a place of its own in the graph.
  bool can_record_loop() const { return recorder_.recording() && !observer_; }
  /// Lists `body` once in the graph that is being captured, which may have one loop. At each
  /// replay, `driver` must run it `count` times.
  void record_loop(int64_t count, const Command& body, Loop::Driver driver);

  /// Told of each launch just before it, and of the end of a capture with null. While there is one,
  /// all kernels run on the main stream.
  using Observer = std::function<void(const kernels::Description*)>;
  void observe_launches(Observer observer);

  /// Of the matmuls and attention that were launched or recorded so far.
  double flops() const { return flops_; }

 private:
  kernels::Cuda gpu_target() const {
    gpu_->activate();
    return gpu_->target(streams_.current());
  }

  template <class Target, class Args>
  void launch_on(Target target, const Args& args) {
    Memory workspace;
    if constexpr (requires { workspace_bytes(target, args); }) {
      if (const int64_t bytes = workspace_bytes(target, args); bytes > 0) {
        workspace = allocator_.allocate(bytes);
        hold(workspace, bytes);
        target.workspace = workspace.get();
      }
    }
    streams_.prepare_launch();
    const kernels::Description description = describe(args);
    if (observer_) observer_(&description);
    flops_ += description.flops;
    recorder_.submit([target, args, kind = description.kind] {
      const TraceRange range{kind};
      run(target, args);
    });
  }

  CudaBackend* gpu_;
  int threads_;
  Recorder& recorder_;
  Allocator& allocator_;
  Streams& streams_;
  Observer observer_;
  double flops_ = 0;
};

}  // namespace hs
