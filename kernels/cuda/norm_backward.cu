// For any GPU, types and addresses. Hopper has a faster kernel for the usual ones.
#include "kernels/cuda/norm_backward.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// Backward's view of one pack.
struct Gradient {
  __device__ Gradient(const NormBackward& args, RowStatistics statistics, const RawPack& raw_sum,
                      const RawPack& raw_dy, const Row& row, int64_t column, int count)
      : normalized(
            standardize(unpack(raw_sum, args.sum.dtype), args.standardizing(statistics), count)),
        dy(unpack(raw_dy, args.dy.dtype) + load(args.dwide_y, row.offset + column, count)),
        weighted(args.weight.data ? dy * load(args.weight, column, count) : dy) {}

  Pack normalized;
  Pack dy;
  Pack weighted;
};

__global__ void __launch_bounds__(kMaxRowThreads) norm_backward_held(NormBackward args) {
  constexpr int kPacks = kBackwardPacks;
  __shared__ __align__(16) float scratch[kPartScratch];
  await_earlier_kernels();
  const NormShape& shape = args.shape;
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  ParameterSums sums;
  for (int64_t group = blockIdx.x; group * blockDim.y < shape.rows; group += gridDim.x) {
    const Row row{group, shape.rows, shape.width};
    const RowStatistics statistics = row.exists() ? args.statistics[row.index] : RowStatistics{};
    RawPack sum[kPacks]{};
    RawPack dy[kPacks]{};
    RawPack dsum[kPacks]{};
    for_each_held<AnyPacks, kPacks>(row.width, [&](int p, unsigned column, int count) {
      sum[p] = fetch(args.sum, row.offset + column, count);
      dy[p] = fetch(args.dy, row.offset + column, count);
      dsum[p] = fetch(args.dsum, row.offset + column, count);
    });
    Pack normalized[kPacks]{};
    Pack direct[kPacks]{};
    Projection projection;
    for_each_held<AnyPacks, kPacks>(row.width, [&](int p, unsigned column, int count) {
      const Gradient gradient{args, statistics, sum[p], dy[p], row, column, count};
      sums.add(p, gradient.dy, gradient.normalized);
      normalized[p] = gradient.normalized;
      direct[p] =
          gradient.weighted * statistics.inverse_deviation + unpack(dsum[p], args.dsum.dtype);
      projection.add(gradient.weighted, normalized[p]);
    });
    projection.finish(row_sum(projection.along), shape, statistics);
    for_each_held<AnyPacks, kPacks>(row.width, [&](int p, unsigned column, int count) {
      store_gradient<AnyLayout>(args, mask, row.offset + column, count,
                                projection.remove_from(direct[p], normalized[p]));
    });
  }
  sums.write<AnyPacks>(args, scratch);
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
      return Gradient{
          args,   statistics, fetch(args.sum, at, count), fetch(args.dy, at, count), row,
          column, count};
    };
    Projection projection;
    row.for_each_pack([&](int64_t column, int count) {
      const Gradient gradient = read(column, count);
      const int64_t part = blockIdx.x * shape.width + column;
      const bool add = index != blockIdx.x;
      store({args.dweight_parts, DType::fp32, add}, part, count, gradient.dy * gradient.normalized);
      store({args.dbias_parts, DType::fp32, add}, part, count, gradient.dy);
      projection.add(gradient.weighted, gradient.normalized);
    });
    projection.finish(row_sum(projection.along), shape, statistics);
    row.for_each_pack([&](int64_t column, int count) {
      const Gradient gradient = read(column, count);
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
  if (start_staged_norm_backward(cuda, args)) return;
  start(cuda, "norm backward",
        args.shape.width > kWidestHeld ? norm_backward_wide : norm_backward_held,
        {static_cast<unsigned>(args.parts), block_for(args.shape, kBackwardPacks)}, args);
}

}  // namespace hs::kernels
