// For any GPU, types and addresses.
#include "kernels/cuda/norm_backward.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// How a kernel reaches the weight, whose type no layout settles, and the parts of its gradient.
template <class Layout>
using Affine = std::conditional_t<Layout::Stream::kWhole, WholePacks, AnyPacks>;

/// Backward's view of one pack.
template <class Layout>
struct Gradient {
  using Stream = Layout::Stream;

  __device__ Gradient(const NormBackward& args, RowStatistics statistics, const RawPack& raw_sum,
                      const RawPack& raw_dy, const Row& row, int64_t column, int count)
      : dy(unpack(raw_dy, Layout::Branch::type(args.dy.dtype))) {
    const Pack gains = load_gains<Affine<Layout>>(args, column, count);
    const Pack kept = unpack(raw_sum, KeptAccess<Layout>::type(args.rows.dtype));
    normalized = standardized_from<Layout>(args, kept, gains, statistics, count);
    if (args.dwide_y.data) dy = dy + load<Stream>(args.dwide_y, row.offset + column, count);
    weighted = dy * gains;
  }

  Pack normalized;
  Pack dy;
  Pack weighted;
};

template <class Layout, int Packs = kBackwardPacks>
__global__ void __launch_bounds__(kMaxRowThreads, kBackwardPacks / Packs)
    norm_backward_held(NormBackward args) {
  using Stream = Layout::Stream;
  __shared__ __align__(16) float scratch[kPartScratch];
  await_earlier_kernels();
  const NormShape& shape = args.shape;
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  ParameterSums<Packs> sums;
  for (int64_t group = blockIdx.x; group * blockDim.y < shape.rows; group += gridDim.x) {
    const Row row{group, shape.rows, shape.width};
    const RowStatistics statistics = row.exists() ? args.statistics[row.index] : RowStatistics{};
    RawPack sum[Packs]{};
    RawPack dy[Packs]{};
    RawPack dsum[Packs]{};
    for_each_held<Stream, Packs>(row.width, [&](int p, unsigned column, int count) {
      sum[p] = fetch<KeptAccess<Layout>>(args.rows, row.offset + column, count);
      dy[p] = fetch<typename Layout::Branch>(args.dy, row.offset + column, count);
      dsum[p] = fetch<Stream>(args.dsum, row.offset + column, count);
    });
    Pack normalized[Packs]{};
    Pack direct[Packs]{};
    Projection projection;
    for_each_held<Stream, Packs>(row.width, [&](int p, unsigned column, int count) {
      const Gradient<Layout> gradient{args, statistics, sum[p], dy[p], row, column, count};
      sums.add(p, gradient.dy, gradient.normalized);
      normalized[p] = gradient.normalized;
      direct[p] = gradient.weighted * statistics.inverse_deviation +
                  unpack(dsum[p], Stream::type(args.dsum.dtype));
      projection.add(gradient.weighted, normalized[p]);
    });
    projection.finish(row_sum(projection.along), shape, statistics);
    for_each_held<Stream, Packs>(row.width, [&](int p, unsigned column, int count) {
      store_gradient<Layout>(args, mask, row.offset + column, count,
                             projection.remove_from(direct[p], normalized[p]));
    });
  }
  sums.template write<Affine<Layout>>(args, scratch);
}

/// A block is one row wide here, and keeps its parts of the parameter gradients in memory.
__global__ void __launch_bounds__(kMaxRowThreads) norm_backward_wide(NormBackward args) {
  await_earlier_kernels();
  const NormShape& shape = args.shape;
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  for (int64_t index = blockIdx.x; index < shape.rows; index += gridDim.x) {
    const Row row{index, shape.rows, shape.width};
    const RowStatistics statistics = args.statistics[index];
    const auto read = [&](int64_t column, int count) {
      const int64_t at = row.offset + column;
      return Gradient<AnyLayout>{
          args,   statistics, fetch(args.rows, at, count), fetch(args.dy, at, count), row,
          column, count};
    };
    Projection projection;
    row.for_each_pack([&](int64_t column, int count) {
      const auto gradient = read(column, count);
      const int64_t part = blockIdx.x * shape.width + column;
      const bool add = index != blockIdx.x;
      store({args.dweight_parts, DType::fp32, add}, part, count, gradient.dy * gradient.normalized);
      store({args.dbias_parts, DType::fp32, add}, part, count, gradient.dy);
      projection.add(gradient.weighted, gradient.normalized);
    });
    projection.finish(row_sum(projection.along), shape, statistics);
    row.for_each_pack([&](int64_t column, int count) {
      const auto gradient = read(column, count);
      const int64_t at = row.offset + column;
      const Pack direct =
          gradient.weighted * statistics.inverse_deviation + load(args.dsum, at, count);
      store_gradient<AnyLayout>(args, mask, at, count,
                                projection.remove_from(direct, gradient.normalized));
    });
  }
}

}  // namespace

// As many blocks as are resident at once: more would only add parts to write and sum.
int64_t norm_backward_parts(const Cuda& cuda, const NormShape& shape) {
  const dim3 block = block_for(shape, kBackwardPacks);
  const int64_t resident = int64_t{cuda.multiprocessors} * (kMaxRowThreads / (block.x * block.y));
  return std::min<int64_t>(row_grid(shape.rows, block), resident);
}

void run(const Cuda& cuda, const NormBackward& args) {
  auto kernel = norm_backward_wide;
  dim3 block = block_for(args.shape, kBackwardPacks);
  if (args.shape.width <= kWidestHeld) {
    kernel = norm_backward_held<AnyLayout>;
    with_backward_layout(args, [&]<class Layout>(Layout) {
      kernel = norm_backward_held<Layout>;
      if (!is_small(args.shape)) return;
      kernel = norm_backward_held<Layout, 1>;
      block = block_for(args.shape, 1, kMaxRowThreads);
    });
  }
  start(cuda, "norm backward", kernel, {static_cast<unsigned>(args.parts), block}, args);
}

}  // namespace hs::kernels
