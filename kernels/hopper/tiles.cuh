// Tiles in shared memory, and TMA that brings them there.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/hopper/tensor_map.h"

namespace hs::kernels::hopper {

/// 64 x 64 halves. The 16-byte pack p of row r lies at place p ^ (r % 8), clear of bank conflicts.
struct alignas(1024) Tile {
  uint4 packs[kTile][8];
};

using cuda::shared_address;

/// A block's dynamic shared memory. No kernel here has any other, so it starts as a Tile must.
template <class Shared>
__device__ Shared& shared_as() {
  extern __shared__ Tile shared_tiles[];
  return *reinterpret_cast<Shared*>(shared_tiles);
}

/// An mbarrier. It completes a phase each time that all its arrivals, and all the bytes they
/// announced, are in.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// At this barrier's twin in another block of the cluster.
  __device__ void arrive_in_block(int rank) {
    asm volatile(
        "{ .reg .u32 twin; mapa.shared::cluster.u32 twin, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(rank)
        : "memory");
  }

  __device__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Phases count from 0. Phase -1 is complete from the start.
  __device__ void wait(int phase) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// Lets TMA and the tensor cores see what this thread wrote to shared memory.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// Starts to copy the tile whose first element is at `row` and `column`. With several `Blocks`, it
/// goes to the same place in each of the cluster's, and completes each one's barrier.
template <int Blocks = 1>
__device__ void load_tile(Tile& to, Barrier& done, const CUtensorMap& from, int row, int column) {
  if constexpr (Blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(&to)),
        "l"(&from), "r"(column), "r"(row), "r"(done.address())
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(&to)),
        "l"(&from), "r"(column), "r"(row), "r"(done.address()), "h"(uint16_t{(1 << Blocks) - 1})
        : "memory");
  }
}

/// Starts to copy the `tile`-th 64 tokens of a head, from a tensor that `map_heads` describes. If
/// it is described in fewer tokens, they go to the rows from `first_row` on.
template <int Tiles>
__device__ void load_head(Tile (&to)[Tiles], Barrier& done, const CUtensorMap& from, int batch,
                          int head, int tile, int first_row = 0) {
  constexpr uint32_t kRowBytes = sizeof(Tile) / kTile;
#pragma unroll
  for (int i = 0; i < Tiles; ++i) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to + i) +
                                                     first_row * kRowBytes),
        "l"(&from), "r"(i * kTile), "r"(head), "r"(tile * kTile), "r"(batch), "r"(done.address())
        : "memory");
  }
}

/// Starts to copy `bytes`, in whole packs.
__device__ inline void load_bytes(void* to, Barrier& done, const void* from, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(done.address())
      : "memory");
}

/// Starts to copy `bytes` out of shared memory, in whole packs. They are the first that the L2
/// cache evicts.
__device__ inline void stream_out(void* to, const void* from, int bytes) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, policy;\n"
      "cp.async.bulk.commit_group; }" ::"l"(to),
      "r"(shared_address(from)), "r"(bytes)
      : "memory");
}

/// Waits until this thread's copies have read their shared memory.
__device__ inline void await_streams_out() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace hs::kernels::hopper
