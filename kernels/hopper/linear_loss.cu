// A softmax may subtract any number from a row's logits, not only their maximum. The target's logit
// is known beforehand from one dot product, so the matmul's epilogue can take the exponentials, and
// bf16 has the range to hold them. What is left, the division by their sum, is one factor a row.
//
// If a logit is so far above its target's that the range would not do, the epilogue notes by how
// much, and a second launch of the matmul makes up for it. Otherwise that launch returns at once.
#include "kernels/cuda/fp8_tile.cuh"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/hopper/epilogue.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr DType kType = DType::bf16;
/// Of a thread's exponentials. It leaves room for the whole row's sum, and for its reciprocal.
constexpr float kLargestSum = 0x1p60F;
constexpr unsigned kRowsOfABlock = 8;
constexpr unsigned kSummers = 64;  // the threads that add up one row's sums

struct Problem {
  LinearLoss loss;
  int32_t* has_excess;
  /// For each row, to base 2: the target's logit, and how far the largest is above it if too far.
  float* target_logits;
  int32_t* excess;
  /// [tiles across, rows]: the sums of the exponentials, without the target's.
  float* sums;
  bool is_second_launch;
};

__device__ bool is_class(const LinearLoss& loss, int32_t target) {
  return target >= 0 && target < loss.classes && target != loss.ignored_target;
}

/// Of the packs at two places in the factors, without their scales.
template <auto Type>
__device__ float dot_packs(const Matmul& product, int64_t in_a, int64_t in_b) {
  if constexpr (!kIsFp8<Type>) {
    return total(load<WholePacksOf<Type>>(product.a, in_a, kPack) *
                 load<WholePacksOf<Type>>(product.b, in_b, kPack));
  } else {
    const auto widened = [](Input factor, int64_t index) {
      const uint2 bytes = static_cast<const uint2*>(factor.data)[index / kPack];
      return generate([&](int i) {
        const float2 pair = widen_pair(i < 4 ? bytes.x : bytes.y, i / 2 % 2);
        return i % 2 == 0 ? pair.x : pair.y;
      });
    };
    return total(widened(product.a, in_a) * widened(product.b, in_b));
  }
}

/// A warp takes a row. Where there is no target, an infinite logit makes all its exponentials 0.
template <auto Type>
__global__ void __launch_bounds__(kRowsOfABlock* kWarp) find_target_logits(Problem p) {
  await_earlier_kernels();
  const Matmul& product = p.loss.product;
  const Row row{blockIdx.x, product.shape.m, product.shape.k};
  if (!row.exists()) return;
  const int32_t target = p.loss.targets[row.index];
  float logit = INFINITY;
  if (is_class(p.loss, target)) {
    logit = 0;
    row.for_each_pack([&](int64_t column, int) {
      logit += dot_packs<Type>(product, row.offset + column, target * row.width + column);
    });
    logit = warp_reduce(logit, Add{}) * (kIsFp8<Type> ? *product.scales.a * *product.scales.b : 1);
  }
  if (!row.leads()) return;
  p.target_logits[row.index] = logit * kLog2E;
  p.excess[row.index] = 0;
  if (row.index == 0) *p.has_excess = 0;
}

struct Exponentiate {
  __device__ Exponentiate(const Problem& given, const OutputTile& tile)
      : args(given), corner(tile.corner), rows(tile.rows_of_result()) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int row = min(row_of(side), rows - 1);
      targets[side] = args.loss.targets[row];
      shifts[side] = args.target_logits[row];
      if (args.is_second_launch) shifts[side] += static_cast<float>(args.excess[row]);
    }
  }

  __device__ int row_of(int side) const { return corner.row + Accumulator::row(side); }

  /// Takes the targets and the padding out of the logits. Most tiles have neither.
  __device__ void hide(Accumulator& logits) const {
    const int classes = static_cast<int>(args.loss.classes) - corner.column;
    const auto place_of = [&](int side) {
      return static_cast<unsigned>(targets[side]) - corner.column;
    };
    if (classes >= kBlockColumns && min(place_of(0), place_of(1)) >= kBlockColumns) return;
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) {
      const int column = Accumulator::column(i);
      if (column >= classes || static_cast<unsigned>(column) == place_of(Accumulator::side(i)))
        logits[i] = -INFINITY;
    }
  }

  /// Over the left or the right 64 columns.
  __device__ void note_excess(const Accumulator& logits, int across, int side) const {
    float highest = -INFINITY;
#pragma unroll
    for (int i = 0; i < kTile / 2; ++i) {
      if (Accumulator::side(i) == side) highest = fmaxf(highest, logits[across * kTile / 2 + i]);
    }
    if (args.is_second_launch || row_of(side) >= rows) return;
    atomicMax(args.excess + row_of(side), __float2int_ru(fmaf(highest, kLog2E, -shifts[side])));
    *args.has_excess = 1;
  }

  __device__ void apply(Accumulator& logits, const Problem& /*args*/,
                        const OutputTile& tile) const {
    hide(logits);
    float sums[2]{};
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      Fragment<kTile> exponentials;
      float parts[2]{};
#pragma unroll
      for (int i = 0; i < kTile / 2; ++i) {
        const int side = Accumulator::side(i);
        exponentials[i] = fast_exp2(fmaf(logits[across * kTile / 2 + i], kLog2E, -shifts[side]));
        parts[side] += exponentials[i];
      }
      Halves halves = narrow<kType>(exponentials);
      pin(halves);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        if (parts[side] > kLargestSum) note_excess(logits, across, side);
        sums[side] += parts[side];
      }
      TilePacks{tile, across}.store(args.loss.product.c.data, halves, tile.scratch);
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float sum = sum_of_row(sums[side]);
      if (threadIdx.x % 4 == 0 && row_of(side) < rows) {
        args.sums[int64_t{corner.column / kBlockColumns} * rows + row_of(side)] = sum;
      }
    }
  }

  const Problem& args;
  Corner corner;
  int rows;
  // Of the thread's two rows.
  int32_t targets[2];
  float shifts[2];
};

/// A block has its rows along threadIdx.x. It also writes the targets' elements of c.
__global__ void __launch_bounds__(kRowsOfABlock* kSummers) finish_rows(Problem p, int tiles) {
  __shared__ float partials[kSummers][kRowsOfABlock];
  await_earlier_kernels();
  const LinearLoss& loss = p.loss;
  const int64_t rows = loss.product.shape.m;
  const int64_t row = int64_t{blockIdx.x} * kRowsOfABlock + threadIdx.x;
  float others = 0;
#pragma unroll 4
  for (int64_t tile = threadIdx.y; tile < (row < rows ? tiles : 0); tile += kSummers) {
    others += p.sums[tile * rows + row];
  }
  partials[threadIdx.y][threadIdx.x] = others;
  __syncthreads();
  if (threadIdx.y > 0 || row >= rows) return;
  for (unsigned i = 1; i < kSummers; ++i) others += partials[i][threadIdx.x];

  const int32_t target = loss.targets[row];
  if (!is_class(loss, target)) {
    const bool is_ignored = target == loss.ignored_target;
    if (!is_ignored) report(loss.bad_target, target, loss.classes);
    loss.row_losses[row] = loss.row_factors[row] = is_ignored ? 0 : NAN;
    return;
  }
  // An infinite logit of the target must show, though it leaves the others at 0.
  if (!isfinite(p.target_logits[row])) others = NAN;
  const auto excess = static_cast<float>(p.excess[row]);
  const float sum = others + exp2f(-excess);
  loss.row_losses[row] = excess == 0 ? log1pf(others) : excess / kLog2E + logf(sum);
  loss.row_factors[row] = 1 / sum;
  store(loss.product.c, row * loss.product.shape.n + target, 1, {{-others}});
}

template <auto Type>
void start_loss(const Cuda& cuda, const LinearLoss& args) {
  const auto kernel = ping_pong<Type, Pass::forward, Problem, Scale<Type>, Exponentiate>;
  Mainloop mainloop{args.product};
  const int64_t rows = args.product.shape.m;
  auto* sums = reinterpret_cast<float*>(cuda.workspace);
  float* target_logits = sums + rows * mainloop.tiles.across();
  auto* excess = reinterpret_cast<int32_t*>(target_logits + rows);
  Problem problem{args, excess + rows, target_logits, excess, sums, false};
  const auto blocks = static_cast<unsigned>(ceil_div(rows, kRowsOfABlock));

  start(cuda, "target logits", find_target_logits<Type>, {blocks, {kWarp, kRowsOfABlock}}, problem);
  start_ping_pong(cuda, "linear loss", kernel, mainloop, problem);
  mainloop.is_wanted = problem.has_excess;
  problem.is_second_launch = true;
  start_ping_pong(cuda, "linear loss again", kernel, mainloop, problem);
  start(cuda, "row losses", finish_rows, {blocks, {kRowsOfABlock, kSummers}}, problem,
        mainloop.tiles.across());
}

Refusal refusal(const Cuda& /*cuda*/, const LinearLoss& args) {
  if (args.product.a.dtype != kType || args.product.bias.data) return "";
  return ping_pong_refusal(args.product);
}

int64_t scratch_bytes(const Cuda& /*cuda*/, const LinearLoss& args) {
  const MatmulShape& s = args.product.shape;
  return 4 * (1 + s.m * (2 + ceil_div(s.n, kBlockColumns)));
}

void run_loss(const Cuda& cuda, const LinearLoss& args) {
  args.product.is_fp8() ? start_loss<Fp8Format::e4m3>(cuda, args) : start_loss<kType>(cuda, args);
}

}  // namespace

const Kernel<LinearLoss> hopper::kLinearLoss{
    "inside the matmul", Generation::hopper, refusal, {run_loss, scratch_bytes}};

}  // namespace hs::kernels
