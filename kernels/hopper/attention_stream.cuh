// The main loop of attention's kernels. Each warpgroup owns one tile of a head's tokens, and meets
// the other side's tiles one by one, with the next already on its way. Those of a block share that
// stream of tiles, which saves shared memory. As many warpgroups as fit share a multiprocessor, so
// that one's exponentials overlap another's products.
#pragma once

#include "kernels/cuda/bands.cuh"
#include "kernels/hopper/tensor_cores.cuh"

namespace hs::kernels::hopper {

/// How a kernel uses a multiprocessor.
struct Tuning {
  constexpr HS_HOST_DEVICE int threads() const { return warpgroups * kWarpgroup; }

  int warpgroups;
  int blocks;  // on one multiprocessor
  int stages;
  /// Whether its threads read the stages too, and not just the tensor cores. Each of them then
  /// releases a stage, where otherwise one does for its warp.
  bool threads_read = false;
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
      ring.emptied[slot].init(tuning.threads() / (tuning.threads_read ? 1 : cuda::kWarp));
      ring.leavers[slot] = 0;
    }
    fence_async_proxy();
  }
  __syncthreads();
  cuda::await_earlier_kernels();
}

/// No warp is set aside to load, which would cost as many registers as one that computes. The last
/// to leave a stage has TMA fill it again, through `load(stage, barrier, step)`. Its warpgroup
/// waits for that call, which must therefore be short.
template <class Stage, int Count, class Load>
class TileStream {
 public:
  __device__ TileStream(StageRing<Stage, Count>& ring, Tuning tuning, int steps, const Load& load)
      : ring_(ring),
        warps_(tuning.threads() / cuda::kWarp),
        threads_read_(tuning.threads_read),
        steps_(uniform(steps)),
        load_(load) {
    if ((!is_alone() && own_warpgroup() > 0) || !leads_warpgroup()) return;
    for (int step = 0; step < min(Count, steps_); ++step)
      load(ring.stages[step], ring.filled[step], step);
  }

  /// Calls `body(stage, step)` for each of this warpgroup's steps.
  template <class Body>
  __device__ void for_each(StepRange own, const Body& body) const {
    own = is_alone() ? StepRange{0, steps_} : StepRange{uniform(own.begin), uniform(own.end)};
    skip(0, own.begin);
    for (int step = own.begin; step < own.end; ++step) {
      body(take(step), step);
      release(step);
    }
    skip(own.end, steps_);
  }

 private:
  __device__ bool is_alone() const { return warps_ == kWarpgroup / cuda::kWarp; }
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
    if (is_alone()) {  // the warps of one warpgroup keep in step anyway
      __syncthreads();
      if (leads_warpgroup()) load_(ring_.stages[slot], ring_.filled[slot], step + Count);
      return;
    }
    if (threads_read_) ring_.emptied[slot].arrive();
    __syncwarp();
    unsigned earlier = 0;
    if (elect_one()) {
      if (!threads_read_) ring_.emptied[slot].arrive();
      earlier = atomicInc(ring_.leavers + slot, warps_ - 1);
    }
    // The whole warp waits, or the compiler would no longer know that it agrees on the step.
    if (!__any_sync(0xFFFFFFFF, earlier == warps_ - 1)) return;
    ring_.emptied[slot].wait(phase_of(step));
    if (elect_one()) load_(ring_.stages[slot], ring_.filled[slot], step + Count);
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
  bool threads_read_;
  int steps_;
  Load load_;
};

/// The order in which blocks take the heads' tiles. Under a causal mask their work differs, so the
/// longest go first, and the short ones fill the gaps at the end. That holds within a section of
/// heads, whose tiles share the L2 cache. It must be several waves of blocks, or no short ones
/// would be left for the gaps.
class BlockOrder {
 public:
  struct Place {
    int head;  // through the whole batch
    int rank;  // 0 for the head's longest block
  };

  /// Each `group` of heads reads the same tiles.
  BlockOrder(const Cuda& cuda, Tuning tuning, int64_t all_heads, int64_t blocks_of_a_head,
             int64_t group) {
    constexpr int64_t kWaves = 3;
    const int64_t sections = std::max<int64_t>(
        1, all_heads * blocks_of_a_head / (kWaves * cuda.multiprocessors * tuning.blocks));
    bands_ = {blocks_of_a_head, all_heads, ceil_div(all_heads / group, sections) * group};
  }

  unsigned blocks() const { return bands_.count(); }
  __device__ int ranks() const { return bands_.rows(); }

  __device__ Place place() const {
    const auto [rank, head] = bands_.cell(static_cast<int>(blockIdx.x));
    return {head, rank};
  }

 private:
  cuda::Bands bands_;
};

}  // namespace hs::kernels::hopper
