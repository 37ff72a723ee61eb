#pragma once

#include "kernels/random.h"
#include "src/runtime/allocator.h"
#include "src/runtime/host_link.h"

namespace hs {

/// A context's random numbers. The state lives on the device, so a replayed graph advances it.
class RandomGenerator {
 public:
  RandomGenerator(Allocator& allocator, const HostLink& host, uint64_t seed)
      : host_(host), memory_(allocator.allocate(sizeof(kernels::RandomState))) {
    write({.seed = seed, .draws = 0});
  }

  /// For a kernel's arguments.
  kernels::RandomState* state() const {
    return reinterpret_cast<kernels::RandomState*>(memory_.get());
  }

  kernels::RandomState read() const {
    kernels::RandomState current{};
    host_.download(&current, state(), sizeof current);
    return current;
  }

  void write(const kernels::RandomState& next) const { host_.upload(state(), &next, sizeof next); }

 private:
  const HostLink& host_;
  Memory memory_;
};

}  // namespace hs
