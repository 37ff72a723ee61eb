// Each block walks down the rows, keeping its part of the weight and bias gradients as it goes.
#include <type_traits>

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/norm_layout.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kPacks = 2;  // with their parts of the gradients, all that registers hold

/// Backward's view of one pack.
struct Gradient {
  Pack normalized;
  Pack dy;

  template <class Layout>
  __device__ Pack weighted(const NormBackward& args, int64_t column, int count) const {
    return args.weight.data ? dy * load<typename Layout::Affine>(args.weight, column, count) : dy;
  }
};

template <class Layout>
__device__ Gradient prepare(const NormBackward& args, RowStatistics statistics, const RawPack& sum,
                            const RawPack& dy, int count) {
  const Pack values = unpack(sum, Layout::Stream::type(args.sum.dtype));
  return {center(values, statistics.mean, count) * statistics.inverse_deviation,
          unpack(dy, Layout::Branch::type(args.dy.dtype))};
}

/// Normalizing cancels the gradient's components along the ones vector and along the row itself.
class Projection {
 public:
  __device__ void add(const Pack& weighted, const Pack& normalized) {
    along_.x += total(weighted);
    along_.y += total(weighted * normalized);
  }

  __device__ void finish(const NormShape& shape) {
    const float2 sums = row_sum(along_);
    const float share = fast_reciprocal(static_cast<float>(shape.width));
    along_ = {shape.centered ? sums.x * share : 0, sums.y * share};
  }

  __device__ Pack remove(const Pack& weighted, const Pack& normalized) const {
    return generate([&](int i) { return weighted[i] - along_.x - normalized[i] * along_.y; });
  }

 private:
  float2 along_{};
};

template <class Layout>
__device__ void store_gradient(const NormBackward& args, const DropoutMask& mask, int64_t at,
                               int count, Pack value) {
  store<typename Layout::Stream>(args.dx, at, count, value);
  if (args.dropout.key) value = value * mask_at(mask, Layout::Stream::start(at));
  store<typename Layout::Branch>(args.dbranch, at, count, value);
}

/// Adds up `packs` over the block's rows, into its part of a gradient. The whole block must call
/// it.
template <class Layout>
__device__ void write_part(float* parts, int64_t width, const Pack (&packs)[kPacks]) {
  __shared__ __align__(16) float shared[kRowBlockThreads * kPacks * kPack];
  if (!parts) return;
  using Access = std::conditional_t<Layout::Stream::kWhole, WholePacks, AnyPacks>;
  float* part = parts + blockIdx.x * width;
  const Row row{0, blockDim.y, width};
  __syncthreads();
  for_each_held<Layout, kPacks>(row, [&](int p, unsigned column, int count) {
    store<Access>({blockDim.y == 1 ? part : shared}, row.offset + column, count, packs[p]);
  });
  if (blockDim.y == 1) return;
  __syncthreads();
  const auto columns = static_cast<unsigned>(width);
  for (unsigned column = threadIdx.y * blockDim.x + threadIdx.x; column < columns;
       column += blockDim.x * blockDim.y) {
    float sum = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) sum += shared[y * columns + column];
    part[column] = sum;
  }
}

template <class Layout>
__global__ void __launch_bounds__(kMaxRowThreads) norm_backward_held(NormBackward args, int ahead) {
  using Stream = typename Layout::Stream;
  using Branch = typename Layout::Branch;
  await_earlier_kernels();
  const NormShape& shape = args.shape;
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  Pack dweight[kPacks]{};
  Pack dbias[kPacks]{};
  for (int64_t group = blockIdx.x; group * blockDim.y < shape.rows; group += gridDim.x) {
    const Row row{group, shape.rows, shape.width};
    const Row next{group + gridDim.x, shape.rows, shape.width};
    const RowStatistics statistics = row.exists() ? args.statistics[row.index] : RowStatistics{};
    RawPack sum[kPacks];
    RawPack dy[kPacks];

    for_each_held<Layout, kPacks>(row, [&](int p, unsigned column, int count) {
      sum[p] = fetch<Stream>(args.sum, row.offset + column, count);
      dy[p] = fetch<Branch>(args.dy, row.offset + column, count);
    });
    // Registers allow few threads here, too few to keep memory busy with their own loads.
    if (const unsigned column = threadIdx.x * kPacks * kPack; ahead && column < next.width) {
      prefetch<WholePacksOf<DType::fp32>>({args.statistics}, 2 * next.index);
      prefetch<Stream>(args.sum, next.offset + column);
      prefetch<Branch>(args.dy, next.offset + column);
      prefetch<Stream>(args.dsum, next.offset + column);
    }
    Pack normalized[kPacks];
    Pack weighted[kPacks];
    Projection projection;
    for_each_held<Layout, kPacks>(row, [&](int p, unsigned column, int count) {
      const Gradient gradient = prepare<Layout>(args, statistics, sum[p], dy[p], count);
      dweight[p] = dweight[p] + gradient.dy * gradient.normalized;
      dbias[p] = dbias[p] + gradient.dy;
      normalized[p] = gradient.normalized;
      weighted[p] = gradient.weighted<Layout>(args, column, count);
      projection.add(weighted[p], normalized[p]);
    });
    RawPack dsum[kPacks];
    for_each_held<Layout, kPacks>(row, [&](int p, unsigned column, int count) {
      dsum[p] = fetch<Stream>(args.dsum, row.offset + column, count);
    });
    projection.finish(shape);
    for_each_held<Layout, kPacks>(row, [&](int p, unsigned column, int count) {
      const Pack dx = projection.remove(weighted[p], normalized[p]) * statistics.inverse_deviation;
      store_gradient<Layout>(args, mask, row.offset + column, count,
                             dx + unpack(dsum[p], Stream::type(args.dsum.dtype)));
    });
  }
  write_part<Layout>(args.dweight_parts, shape.width, dweight);
  write_part<Layout>(args.dbias_parts, shape.width, dbias);
}

/// A block is one row wide here, and keeps its parts of the parameter gradients in memory.
__global__ void __launch_bounds__(kMaxRowThreads) norm_backward_wide(NormBackward args, int) {
  await_earlier_kernels();
  const NormShape& shape = args.shape;
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  for (int64_t index = blockIdx.x; index < shape.rows; index += gridDim.x) {
    const Row row{index, shape.rows, shape.width};
    const RowStatistics statistics = args.statistics[index];
    const auto read = [&](int64_t column, int count) {
      const int64_t at = row.offset + column;
      return prepare<AnyLayout>(args, statistics, fetch(args.sum, at, count),
                                fetch(args.dy, at, count), count);
    };
    Projection projection;
    row.for_each_pack([&](int64_t column, int count) {
      const Gradient gradient = read(column, count);
      const int64_t part = blockIdx.x * shape.width + column;
      const bool add = index != blockIdx.x;
      store({args.dweight_parts, DType::fp32, add}, part, count, gradient.dy * gradient.normalized);
      store({args.dbias_parts, DType::fp32, add}, part, count, gradient.dy);
      projection.add(gradient.weighted<AnyLayout>(args, column, count), gradient.normalized);
    });
    projection.finish(shape);
    row.for_each_pack([&](int64_t column, int count) {
      const Gradient gradient = read(column, count);
      const int64_t at = row.offset + column;
      const Pack dx =
          projection.remove(gradient.weighted<AnyLayout>(args, column, count), gradient.normalized);
      store_gradient<AnyLayout>(args, mask, at, count,
                                dx * statistics.inverse_deviation + load(args.dsum, at, count));
    });
  }
}

constexpr int kPartThreads = 128;

/// One block for each pack of each gradient.
__global__ void __launch_bounds__(kPartThreads) add_norm_parts(NormParameterGradients args) {
  await_earlier_kernels();
  const Input parts{blockIdx.y == 0 ? args.dweight_parts : args.dbias_parts};
  const int64_t column = int64_t{blockIdx.x} * kPack;
  const int count = valid(column, args.width);
  constexpr int kInFlight = 3;
  Pack partial{};
  for (int64_t first = threadIdx.x; first < args.parts; first += kInFlight * kPartThreads) {
    RawPack raw[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t part = first + i * kPartThreads;
      raw[i] = fetch(parts, part * args.width + column, part < args.parts ? count : 0);
    }
#pragma unroll
    for (const RawPack& pack : raw) partial = partial + unpack(pack, DType::fp32);
  }
  const Pack sum = row_sum(partial);
  if (threadIdx.x == 0) store(blockIdx.y == 0 ? args.dweight : args.dbias, column, count, sum);
}

}  // namespace

// As many blocks as are resident at once: more would only add parts to write and sum.
int64_t norm_backward_parts(const Cuda& cuda, const NormShape& shape) {
  const dim3 block = block_for(shape, kPacks);
  const int64_t resident = int64_t{cuda.multiprocessors} * (kMaxRowThreads / (block.x * block.y));
  return std::min<int64_t>(row_grid(shape.rows, block), resident);
}

void run(const Cuda& cuda, const NormBackward& args) {
  const NormOperands operands{.stream = {args.sum, args.dsum, as_input(args.dx)},
                              .branch = {args.dy, as_input(args.dbranch)},
                              .affine = {args.weight}};
  const auto held = []<class Layout>(Layout) { return norm_backward_held<Layout>; };
  const int64_t width = args.shape.width;
  const auto kernel =
      width > kWidestHeld ? norm_backward_wide : choose_layout(width, operands, held);
  start(cuda, "norm backward", kernel,
        {static_cast<unsigned>(args.parts), block_for(args.shape, kPacks)}, args, knob("AHEAD", 1));
}

void run(const Cuda& cuda, const NormParameterGradients& args) {
  const dim3 blocks(ceil_div(args.width, kPack), args.dbias.data ? 2 : 1);
  start(cuda, "norm parameter gradients", add_norm_parts, {blocks, kPartThreads}, args);
}

}  // namespace hs::kernels
