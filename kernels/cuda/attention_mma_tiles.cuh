// How a head's rows reach the registers and the shared memory of the mma.sync kernels. A block
// loads its next tile while it multiplies with this one.
#pragma once

#include "kernels/cuda/attention_scores.cuh"
#include "kernels/cuda/attention_tile_mask.cuh"
#include "kernels/cuda/mma.cuh"

namespace hs::kernels::mma {

using cuda::kPack;
using cuda::kWarpgroup;
using cuda::TokenRange;

/// One head's [rows, head size] matrix of halves. It reads as zeros beyond its edges.
template <class Half>
struct HeadMatrix {
  __device__ HeadMatrix(Half* tensor, const AttentionProblem& p, Part part, uint32_t head,
                        int real_rows)
      : data(tensor + p.place(part, head).offset),
        stride(p.stride(part)),
        rows(real_rows),
        columns(static_cast<int>(p.head_size)) {}

  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ Half* at(int row, int column) const { return data + row * stride + column; }

  /// Calls `body(i, address)` for those of this thread's pairs in 64 rows that the matrix has.
  template <int Width, class Body>
  __device__ void for_each_pair(int first_row, const Body& body) const {
    using Layout = Fragment<Width>;
#pragma unroll
    for (int i = 0; i < HalfFragment<Width>::kPairs; ++i) {
      const int row = first_row + Layout::row(Layout::side(2 * i));
      if (has(row, Layout::column(2 * i))) body(i, at(row, Layout::column(2 * i)));
    }
  }

  Half* data;
  int64_t stride;
  int rows;
  int columns;
};

struct HeadInput : HeadMatrix<const uint16_t> {
  __device__ HeadInput(Input x, const AttentionProblem& p, Part part, uint32_t head, int real_rows)
      : HeadMatrix(static_cast<const uint16_t*>(x.data), p, part, head, real_rows) {}

  template <int Width>
  __device__ HalfFragment<Width> load(int first_row) const {
    HalfFragment<Width> halves{};
    for_each_pair<Width>(first_row, [&](int i, const uint16_t* pair) {
      halves.pairs[i] = *reinterpret_cast<const uint32_t*>(pair);
    });
    return halves;
  }
};

struct HeadOutput : HeadMatrix<uint16_t> {
  __device__ HeadOutput(Output y, const AttentionProblem& p, Part part, uint32_t head,
                        int first_column = 0)
      : HeadMatrix(static_cast<uint16_t*>(y.data) + first_column, p, part, head,
                   static_cast<int>(p.length(part))) {
    columns -= first_column;
  }

  template <DType Type, int Width>
  __device__ void store(int first_row, const Fragment<Width>& sums) const {
    const HalfFragment<Width> halves = narrow<Type>(sums);
    for_each_pair<Width>(first_row, [&](int i, uint16_t* pair) {
      *reinterpret_cast<uint32_t*>(pair) = halves.pairs[i];
    });
  }
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800

/// Turing has no asynchronous copy, so the next tile waits in registers and one stage is enough.
inline constexpr int kStages = 1;

class PackCopy {
 public:
  __device__ void start(void* to, const void* from, bool exists) {
    to_ = static_cast<uint4*>(to);
    pack_ = exists ? *static_cast<const uint4*>(from) : uint4{};
  }
  __device__ void finish() const { *to_ = pack_; }

 private:
  uint4* to_ = nullptr;
  uint4 pack_{};
};

/// No warp may still be reading the stage that the loader overwrites.
template <class Loader>
__device__ void finish_loading(const Loader& loader) {
  __syncthreads();
  loader.finish();
}

#else

inline constexpr int kStages = 2;

/// Brings 16 bytes to shared memory, or zeros if they do not exist.
struct PackCopy {
  __device__ static void start(void* to, const void* from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
  }
  __device__ static void finish() {}
};

template <class Loader>
__device__ void finish_loading(const Loader& /*loader*/) {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

#endif

/// Copies tiles of one matrix to shared memory, with all of a block's threads.
template <int Rows, int Width>
class TileCopy {
 public:
  __device__ explicit TileCopy(const HeadInput& from) : from_(from) {}

  __device__ void start(Tile<Rows, Width>& to, int first_row) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int column = thread % kPacksAcross * kPack;
#pragma unroll
    for (int i = 0; i < Rows / kRowsAtOnce; ++i) {
      const int row = i * kRowsAtOnce + thread / kPacksAcross;
      const bool exists = from_.has(first_row + row, column);
      packs_[i].start(&to.at[row][column], exists ? from_.at(first_row + row, column) : from_.data,
                      exists);
    }
  }

  __device__ void finish() const {
#pragma unroll
    for (const PackCopy& pack : packs_) pack.finish();
  }

 private:
  static constexpr int kPacksAcross = Width / kPack;
  static constexpr int kRowsAtOnce = kWarpgroup / kPacksAcross;

  HeadInput from_;
  PackCopy packs_[Rows / kRowsAtOnce];
};

/// Calls `meet(stage, first_token)` for each tile that has one of `tokens`, once `loader` has
/// brought it to shared memory. The whole block must call it.
template <class Loader, class Meet>
__device__ void stream_tiles(TokenRange tokens, Loader loader, const Meet& meet) {
  constexpr int kRows = Loader::kRows;
  __shared__ typename Loader::Stage stages[kStages];
  const int steps = tokens.tiles(kRows);
  if (steps == 0) return;
  int first = tokens.first_tile(kRows) * kRows;
  __syncthreads();  // an earlier stream has been read
  loader.start(stages[0], first);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, first += kRows) {
    finish_loading(loader);
    __syncthreads();
    if (step + 1 < steps) loader.start(stages[(step + 1) % kStages], first + kRows);
    meet(stages[step % kStages], first);
  }
}

}  // namespace hs::kernels::mma
