// The main loop of attention's kernels. Each warpgroup owns one tile of a head's tokens, and meets
// the other side's tiles one by one. Those of a block share that stream of tiles, since the L2
// cache could not feed them one by one. Several warpgroups share a multiprocessor, so one's
// exponentials overlap another's products.
#pragma once

#include "kernels/hopper/tensor_cores.cuh"

namespace hs::kernels::hopper {

/// How a kernel uses a multiprocessor.
struct Tuning {
  constexpr HS_HOST_DEVICE int threads() const { return warpgroups * kWarpgroup; }

  int warpgroups;
  int blocks;  // on one multiprocessor
  int stages;
  /// The owned tiles are in registers, which spares the tensor cores reading them at every step.
  bool holds_own_tiles;
  /// A step's last products start together with the next step's first, which takes more registers.
  bool chains_steps;
};

struct StepRange {
  int begin;
  int end;
};

template <class Stage, int Count>
struct StageRing {
  Stage stages[Count];
  Barrier owned;
  Barrier filled[Count];
  Barrier emptied[Count];
  unsigned leavers[Count];
};

/// The whole block must call it. It returns once earlier kernels are done.
template <class Stage, int Count>
__device__ void open_ring(StageRing<Stage, Count>& ring, Tuning tuning) {
  if (threadIdx.x == 0) {
    ring.owned.init(tuning.warpgroups);
    for (int slot = 0; slot < Count; ++slot) {
      ring.filled[slot].init(1);
      ring.emptied[slot].init(tuning.threads() / cuda::kWarp);
      ring.leavers[slot] = 0;
    }
    fence_async_proxy();
  }
  __syncthreads();
  cuda::await_earlier_kernels();
}

/// No warp is set aside to load, which would cost as many registers as one that computes. The last
/// to leave a stage has TMA fill it again, through `load(stage, barrier, step)`.
template <class Stage, int Count, class Load>
class TileStream {
 public:
  __device__ TileStream(StageRing<Stage, Count>& ring, Tuning tuning, int steps, const Load& load)
      : ring_(ring), warps_(tuning.threads() / cuda::kWarp), steps_(steps), load_(load) {
    if (threadIdx.x != 0) return;
    for (int step = 0; step < min(Count, steps); ++step)
      load(ring.stages[step], ring.filled[step], step);
  }

  /// For each of this warpgroup's steps, `work.score(stage)` starts the first products,
  /// `work.weigh(step)` turns their results into halves, and `work.mix(stage)` starts the products
  /// of those. `pin_scores` and `pin_mix` pin the registers of each.
  template <bool Chains, class Work>
  __device__ void run(StepRange own, Work& work) const {
    const auto score = [&](const Stage& stage) {
      work.pin_scores();
      wgmma_fence();
      work.score(stage);
      wgmma_commit();
      wgmma_wait();
      work.pin_scores();
    };
    skip(0, own.begin);
    if (Chains && own.begin < own.end) score(take(own.begin));
    for (int step = own.begin; step < own.end; ++step) {
      const Stage& stage = Chains ? ring_.stages[slot_of(step)] : take(step);
      if (!Chains) score(stage);
      work.weigh(step);
      if (Chains && step + 1 < own.end) {
        const Stage& next = take(step + 1);
        work.pin_scores();
        work.pin_mix();
        wgmma_fence();
        work.score(next);
        work.mix(stage);
        wgmma_commit();
        wgmma_wait();
        work.pin_scores();
        work.pin_mix();
      } else {
        work.pin_mix();
        wgmma_fence();
        work.mix(stage);
        wgmma_commit();
        wgmma_wait();
        work.pin_mix();
      }
      release(step);
    }
    skip(own.end, steps_);
  }

 private:
  __device__ static unsigned slot_of(int step) { return static_cast<unsigned>(step) % Count; }
  __device__ static int phase_of(int step) {
    return static_cast<int>(static_cast<unsigned>(step) / Count);
  }

  __device__ const Stage& take(int step) const {
    ring_.filled[slot_of(step)].wait(phase_of(step));
    return ring_.stages[slot_of(step)];
  }

  __device__ void release(int step) const {
    if (step + Count >= steps_) return;
    const unsigned slot = slot_of(step);
    __syncwarp();
    if (threadIdx.x % cuda::kWarp == 0) {
      ring_.emptied[slot].arrive();
      if (atomicAdd(ring_.leavers + slot, 1) % warps_ == warps_ - 1) {
        ring_.emptied[slot].wait(phase_of(step));
        load_(ring_.stages[slot], ring_.filled[slot], step + Count);
      }
    }
    __syncwarp();
  }

  /// For the steps that only the block's other warpgroups need.
  __device__ void skip(int begin, int end) const {
    for (int step = begin; step < end; ++step) {
      take(step);
      release(step);
    }
  }

  StageRing<Stage, Count>& ring_;
  unsigned warps_;
  int steps_;
  Load load_;
};

/// A warpgroup's own rows of a head, as the first factor of `dot_rows`.
template <int Tiles, bool Held>
struct OwnRows {
  __device__ OwnRows(const Tile (&tiles)[Tiles]) : rows(tiles) {}

  const Tile (&rows)[Tiles];
};

template <int Tiles>
struct OwnRows<Tiles, true> {
  __device__ OwnRows(const Tile (&tiles)[Tiles]) {
#pragma unroll
    for (int i = 0; i < Tiles; ++i) rows[i] = load_halves(tiles[i]);
  }

  Halves rows[Tiles];
};

/// The order in which blocks take the heads' tiles. Under a causal mask their work differs, so the
/// longest go first, and the short ones fill the gaps at the end. That holds within a section of
/// heads, whose tiles fit the L2 cache together.
struct BlockOrder {
  struct Place {
    int head;  // through the whole batch
    int rank;  // 0 for the head's longest block
  };

  BlockOrder(int64_t all_heads, int64_t blocks_of_a_head, int64_t bytes_of_a_head, int64_t group)
      : heads(static_cast<int>(all_heads)), ranks(static_cast<int>(blocks_of_a_head)) {
    const int64_t groups = all_heads / group;
    const int64_t sections = ceil_div(groups * bytes_of_a_head, kSectionBytes);
    section = static_cast<int>(ceil_div(groups, sections) * group);
  }

  unsigned blocks() const { return static_cast<unsigned>(heads) * static_cast<unsigned>(ranks); }

  __device__ Place place() const {
    const auto block = static_cast<int>(blockIdx.x);
    const int first = block / (section * ranks) * section;
    const int size = min(section, heads - first);
    const int within = block - first * ranks;
    return {first + within % size, within / size};
  }

#ifndef SECTION
#define SECTION 20
#endif
  static constexpr int64_t kSectionBytes = SECTION << 20;
  int heads;
  int ranks;
  int section;
};

}  // namespace hs::kernels::hopper
