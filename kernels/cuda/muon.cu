// In bf16, the four passes move 28 bytes for each element, where Adam's one moves 26.
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/stored.cuh"
#include "kernels/muon.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;
/// The elements of a block whose threads take one pack each.
constexpr int64_t kTile = int64_t{kThreads} * kPack;

/// Every span has as many blocks as the longest needs.
HS_HOST_DEVICE unsigned tiles_of_each(const MatrixSpans& spans) {
  return static_cast<unsigned>(ceil_div(spans.longest, kTile));
}

/// This thread's part of its block's span: one pack, or less.
__device__ MatrixSpan own_pack(const MatrixSpans& spans) {
  const unsigned tiles = tiles_of_each(spans);
  const MatrixSpan span = spans.list[blockIdx.x / tiles];
  const int64_t at = blockIdx.x % tiles * kTile + int64_t{threadIdx.x} * kPack;
  return {span.arena_begin + at, span.state_begin + at, span.stack_begin + at, valid(at, span.size),
          span.parameter};
}

__global__ void __launch_bounds__(kThreads) muon_momentum(MuonMomentum args) {
  await_earlier_kernels();
  const MatrixSpan own = own_pack(args.spans);
  const OptimizerState optimizer = *args.optimizer;
  const auto count = static_cast<int>(own.size);
  if (optimizer.skipped || count == 0) return;
  const RawPack raw_gradients = fetch(args.gradients, own.arena_begin, count);
  Pack momenta = load({args.momenta.data, args.momenta.dtype}, own.state_begin, count);
  const Pack gradients = unpack(raw_gradients, args.gradients.dtype);
  const Pack directions = generate(
      [&](int i) { return args.direction(gradients[i] * optimizer.gradient_factor, momenta[i]); });
  store({args.momenta.data, args.momenta.dtype}, own.state_begin, count, momenta);
  store({args.stack.data, args.stack.dtype}, own.stack_begin, count, directions);
}

__global__ void __launch_bounds__(kThreads) muon_update(MuonUpdate args) {
  await_earlier_kernels();
  const MatrixSpan own = own_pack(args.spans);
  const auto count = static_cast<int>(own.size);
  if (args.optimizer->skipped || count == 0) return;
  const ParameterState parameter = args.parameters[own.parameter];
  const RawPack raw_directions = fetch(args.stack, own.stack_begin, count);
  const Pack weights = load_master(args.weights, own.arena_begin, count);
  const Pack directions = unpack(raw_directions, args.stack.dtype);
  const Pack updated =
      generate([&](int i) { return args.updated(parameter, weights[i], directions[i]); });
  store_master(args.weights, own.arena_begin, count, updated,
               UpdateDithers{*args.optimizer, own.arena_begin}.weights);
  store({args.shadows.data, args.shadows.dtype}, own.arena_begin, count, updated);
}

/// This thread's packs of the matrix blockIdx.y, of which a block takes kPacksInFlight tiles.
struct OwnPacks {
  __device__ explicit OwnPacks(const NormalizeMatrices& args)
      : end((blockIdx.y + 1) * args.size),
        first(end - args.size + blockIdx.x * kTile * kPacksInFlight +
              int64_t{threadIdx.x} * kPack) {
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) raw[i] = fetch(args.x, index(i), count(i));
  }

  __device__ int64_t index(int i) const { return first + i * kTile; }
  __device__ int count(int i) const { return valid(index(i), end); }

  int64_t end;
  int64_t first;
  RawPack raw[kPacksInFlight];
};

__global__ void __launch_bounds__(kThreads) block_squares(NormalizeMatrices args, float* squares) {
  await_earlier_kernels();
  const OwnPacks own{args};
  float partial = 0;
#pragma unroll
  for (const RawPack& raw : own.raw) {
    const Pack values = unpack(raw, args.x.dtype);
    partial += total(values * values);
  }
  const float sum = row_sum(partial);
  if (threadIdx.x == 0) squares[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

/// Each block adds up its matrix's squares for itself, and all do so in the same order.
__global__ void __launch_bounds__(kThreads)
    divide_by_norm(NormalizeMatrices args, const float* squares) {
  await_earlier_kernels();
  const OwnPacks own{args};
  float partial = 0;
  for (unsigned i = threadIdx.x; i < gridDim.x; i += kThreads) {
    partial += squares[blockIdx.y * gridDim.x + i];
  }
  const float factor = NormalizeMatrices::factor(row_sum(partial));
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    store({args.y.data, args.y.dtype}, own.index(i), own.count(i),
          unpack(own.raw[i], args.x.dtype) * factor);
  }
}

template <class Args>
void for_each_span(const Cuda& cuda, const char* name, void (*kernel)(Args), const Args& args) {
  const unsigned blocks = static_cast<unsigned>(args.spans.count) * tiles_of_each(args.spans);
  if (blocks > 0) start(cuda, name, kernel, {blocks, kThreads}, args);
}

dim3 blocks_for(const NormalizeMatrices& args) {
  return {static_cast<unsigned>(ceil_div(args.size, kTile * kPacksInFlight)),
          static_cast<unsigned>(args.count)};
}

}  // namespace

void run(const Cuda& cuda, const MuonMomentum& args) {
  for_each_span(cuda, "Muon's momentum", muon_momentum, args);
}

int64_t workspace_bytes(const Cuda& /*cuda*/, const NormalizeMatrices& args) {
  return args.count * blocks_for(args).x * 4;
}

void run(const Cuda& cuda, const NormalizeMatrices& args) {
  auto* squares = reinterpret_cast<float*>(cuda.workspace);
  start(cuda, "matrix norms", block_squares, {blocks_for(args), kThreads}, args, squares);
  start(cuda, "matrix norms", divide_by_norm, {blocks_for(args), kThreads}, args, squares);
}

void run(const Cuda& cuda, const MuonUpdate& args) {
  for_each_span(cuda, "Muon's update", muon_update, args);
}

}  // namespace hs::kernels
