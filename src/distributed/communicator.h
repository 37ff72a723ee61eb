#pragma once

#include "src/distributed/rank_group.h"
#include "src/runtime/executor.h"

namespace hs {

/// A context's way to the same device on the other ranks: NCCL on GPUs, and MPI on CPUs.
class Communicator {
 public:
  /// Every rank calls it. `gpu` is the calling thread's current one, or null on the CPU.
  Communicator(Ranks ranks, CudaBackend* gpu);

  const Ranks& ranks() const { return ranks_; }
  /// Whether gradients go through MPI or NCCL, as they do for even one rank of a launcher.
  bool has_network() const { return ranks_.count() > 1 || transport_; }

  /// Without a network there is nothing to do.
  void launch(Executor& executor, kernels::Collective::Kind kind, void* data, int64_t size,
              DType dtype) const {
    if (transport_) executor.launch(kernels::Collective{transport_.get(), kind, data, size, dtype});
  }

 private:
  Ranks ranks_;
  std::shared_ptr<kernels::Transport> transport_;
};

}  // namespace hs
