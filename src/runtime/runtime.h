#pragma once

#include <string_view>
#include <unordered_set>
#include <utility>

#include "halfstep/amp.h"
#include "halfstep/context.h"
#include "kernels/kernel.h"
#include "kernels/random.h"
#include "src/runtime/backend.h"
#include "src/runtime/pool.h"
#include "src/runtime/rank_group.h"
#include "src/runtime/trace_range.h"

namespace hs {

class Tape;

/// What a Graph gathers while its work is called.
struct Recording {
  std::vector<Command> commands;
  std::vector<Command> host_effects;
  std::shared_ptr<Pool> pool;
  std::unordered_set<Memory> borrowed;  // used by the commands, and not from the pool
};

/// What the scopes NoGrad, Inference and Autocast switch.
struct Modes {
  bool record_gradients = true;
  bool dropout = true;
  Amp autocast;
};

/// The ops that can meet an index out of range on the device.
enum class IndexedOp : uint8_t { embedding, cross_entropy };

/// The inside of a Context.
class Runtime {
 public:
  Runtime(Device device, const ContextOptions& options);

  Device device() const { return device_; }
  bool deterministic() const { return deterministic_; }
  const Kernels& kernels() const { return kernels_; }
  /// The reason to note for a reference path, or for eager steps.
  std::string_view why_reference() const {
    return reference_forced_ ? "HALFSTEP_KERNELS is reference" : "as configured";
  }
  Backend& backend() const { return *backend_; }
  const Ranks& ranks() const { return ranks_; }
  /// Whether gradients go through MPI or NCCL, as they do for even one rank of a launcher.
  bool has_network() const { return ranks_.count() > 1 || transport_; }

  // Kernels

  /// Runs a kernel on this device, or records it if a Graph is being captured.
  template <class Args>
  void launch(const Args& args) {
    with_lane([&](auto lane) { launch_on(lane, args); });
  }

  /// The same for a kernel that exists only for CUDA.
  template <class Args>
  void launch_on_gpu(const Args& args) {
    if constexpr (kWithCuda) {
      cuda_->activate();
      launch_on(cuda_->lane(current_lane()), args);
    }
  }

  /// What `question` says of this GPU's kernels::Cuda; false on the CPU.
  template <class Question>
  bool ask_gpu(const Question& question) const {
    if constexpr (kWithCuda) {
      if (cuda_) return question(cuda_->lane(current_lane()));
    }
    return false;
  }

  /// Calls `function` with the kernels::Cpu or kernels::Cuda that the next launch will get.
  template <class Function>
  decltype(auto) with_lane(const Function& function) {
    if constexpr (kWithCuda) {
      if (cuda_) {
        cuda_->activate();
        return function(cuda_->lane(current_lane()));
      }
    }
    return function(kernels::Cpu{.threads = threads_});
  }

  /// Runs `effect` now and, if a Graph is being captured, before each of its replays: for host
  /// state that mirrors what the kernels do.
  void host_effect(Command effect);

  /// Told of each launch just before it, and of the end of a capture with null. While there is one,
  /// nothing runs aside, so that each kernel can be timed by itself.
  using Observer = std::function<void(const kernels::Description*)>;
  void observe_launches(Observer observer) { observer_ = std::move(observer); }

  /// Makes the main lane wait for what was launched aside.
  void join();
  void join_network();

  /// Launches a collective. Without a network there is nothing to do.
  void exchange(kernels::Collective::Kind kind, void* data, int64_t size, DType dtype);

  Recording record(const std::function<void()>& work);
  bool capturing() const { return recording_ != nullptr; }
  /// Throws if a Graph is being captured, which `action` cannot be part of.
  void forbid_capture(std::string_view action) const;

  /// From now on, memory is counted but not taken, and kernels are planned but not run.
  void begin_rehearsal();
  double rehearsed_flops() const { return rehearsed_flops_; }

  // Memory

  Memory allocate(int64_t bytes);
  /// Values that never change, which is why they may be uploaded even during a capture.
  Memory upload_constant(const void* values, int64_t bytes);
  /// Declares that the next kernels touch `bytes` of `memory`, so that it outlives them.
  void use(const Memory& memory, int64_t bytes);
  void trim() { pool_->trim(); }
  MemoryStats& stats() const { return *stats_; }
  /// Replaces the allocator outside graphs, as the tests do to put guard bytes round each tensor.
  void override_allocator(std::function<Memory(int64_t)> allocator);

  // The host's side

  void upload(void* to, const void* from, int64_t bytes);
  void download(void* to, const void* from, int64_t bytes);
  void synchronize();

  kernels::BadIndex* bad_index(IndexedOp op) const;
  /// Throws for an index that a finished kernel found out of range.
  void raise_bad_indices() const;

  kernels::RandomState* random_state() const;
  void set_seed(uint64_t seed);

  void note(std::string_view op, std::string_view implementation, std::string_view reason = {});
  const std::vector<Implementation>& implementations() const { return implementations_; }

  Modes modes;
  std::shared_ptr<Tape> tape;

 private:
  friend class Aside;
  friend class OnNetworkLane;

  template <class Target, class Args>
  void launch_on(Target lane, const Args& args) {
    Memory workspace;
    if constexpr (requires { workspace_bytes(lane, args); }) {
      if (const int64_t bytes = workspace_bytes(lane, args); bytes > 0) {
        workspace = allocate(bytes);
        use(workspace, bytes);
        lane.workspace = workspace.get();
      }
    }
    if (current_lane() == Lane::side) fork();
    const kernels::Description description = describe(args);
    if (observer_) observer_(&description);
    if (rehearsing_) rehearsed_flops_ += description.flops;
    submit([lane, args, kind = description.kind] {
      const TraceRange range{kind};
      run(lane, args);
    });
  }

  template <class Work>
  void submit(Work work) {
    if (rehearsing_) return;
    if (recording_) {
      recording_->commands.emplace_back(std::move(work));
    } else {
      work();
    }
  }

  Memory allocate_from(Pool& pool, int64_t bytes);
  Lane current_lane() const { return observer_ ? Lane::main : lane_; }
  void order(Lane first, Lane second);
  void fork();

  Device device_;
  Ranks ranks_;
  bool deterministic_;
  int threads_;
  bool reference_forced_;
  Kernels kernels_;
  Logger log_;
  std::shared_ptr<CudaBackend> cuda_;
  std::shared_ptr<Backend> backend_;
  // Before all memory, whose release waits for the device.
  std::shared_ptr<kernels::Transport> transport_;
  std::shared_ptr<MemoryStats> stats_ = std::make_shared<MemoryStats>();
  std::shared_ptr<Pool> pool_;
  std::function<Memory(int64_t)> allocator_override_;
  Memory random_state_;
  Memory bad_indices_;
  Recording* recording_ = nullptr;
  Observer observer_;
  std::vector<Implementation> implementations_;
  bool rehearsing_ = false;
  double rehearsed_flops_ = 0;

  Lane lane_ = Lane::main;
  bool side_lane_busy_ = false;
  bool network_lane_busy_ = false;
  std::unordered_set<Memory> held_aside_;
  int64_t bytes_held_aside_ = 0;
};

Runtime& runtime_of(const Context& context);

/// Its name, and then any reason in brackets.
std::string to_string(const Implementation& implementation);

/// Such as "12 MiB", rounded up.
std::string mebibytes(int64_t bytes);

template <class Args>
void launch(const Context& context, const Args& args) {
  runtime_of(context).launch(args);
}

/// While one exists, a GPU runs kernels beside the main lane, after all that was launched before.
/// Their results are ready, and their operands are let go, at the next `Runtime::join`.
class Aside {
 public:
  Aside(const Context& context, bool enabled);
  Aside(const Aside&) = delete;
  Aside& operator=(const Aside&) = delete;
  ~Aside() { runtime_.lane_ = Lane::main; }

  static bool active(const Runtime& runtime) { return runtime.lane_ == Lane::side; }

 private:
  Runtime& runtime_;
};

/// While one exists, a GPU runs kernels on its network lane, after all that was launched before on
/// the other two. Their operands must live until the next `Runtime::join_network`.
class OnNetworkLane {
 public:
  explicit OnNetworkLane(const Context& context);
  OnNetworkLane(const OnNetworkLane&) = delete;
  OnNetworkLane& operator=(const OnNetworkLane&) = delete;
  ~OnNetworkLane() { runtime_.lane_ = Lane::main; }

 private:
  Runtime& runtime_;
};

}  // namespace hs
