#pragma once

#include <functional>

#include "kernels/kernel.h"

namespace hs::kernels {

class Transport;

/// An exchange among all ranks, in place. A rank's slice is its equal share of the elements.
struct Collective {
  enum class Kind : uint8_t {
    all_reduce,      // every element becomes its sum over the ranks
    reduce_scatter,  // only those of this rank's slice do
    all_gather,      // every slice becomes that of its rank
    broadcast,       // every element becomes that of rank 0
  };

  Transport* transport;
  Kind kind;
  void* data;
  int64_t size;
  DType dtype;
};

/// MPI, which returns when it is done, or NCCL, which starts work on `stream`.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual void run(const Collective& collective, CUstream_st* stream) = 0;
  /// Polls `is_done`, which depends on the other ranks. Throws Error if one of them has stopped
  /// answering, or the network has failed.
  virtual void await(const std::function<bool()>& is_done) = 0;
};

inline void run(const Cpu& /*cpu*/, const Collective& args) { args.transport->run(args, nullptr); }

inline void run(const Cuda& cuda, const Collective& args) {
  args.transport->run(args, cuda.stream);
}

inline Description describe(const Collective&) { return {"network"}; }

}  // namespace hs::kernels
