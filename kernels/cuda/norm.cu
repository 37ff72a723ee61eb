// A row of up to 8192 elements is held in registers, so each tensor crosses the memory bus once and
// the variance is taken about the mean, free of cancellation. Wider rows are read again from cache.
#include "kernels/cuda/rows.cuh"
#include "kernels/norm.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int64_t kWidestHeld = int64_t{2} * kPack * kMaxRowThreads;

int64_t packs_per_thread(int64_t width) { return width > 512 ? 2 : 1; }

dim3 block_for(const NormShape& shape) {
  return row_block(shape.width, packs_per_thread(shape.width));
}

/// x - mean, and zero past `count`.
__device__ Pack center(const Pack& x, float mean, int count) {
  return generate([&](int i) { return i < count ? x[i] - mean : 0; });
}

/// x + branch, rounded as it is stored: backward will normalize that.
__device__ Pack add_branch(const NormForward& args, const RawPack& x, const RawPack& branch) {
  const Pack values = unpack(x, args.x.dtype);
  if (!args.branch.data) return values;
  return unpack(repack(values + unpack(branch, args.branch.dtype), args.sum.dtype), args.sum.dtype);
}

/// `visit(body)` calls `body(values, column, count)` for each of this thread's packs of the sum.
template <class Visit>
__device__ void normalize(const NormForward& args, const Row& row, const Visit& visit) {
  const float share = 1 / static_cast<float>(args.shape.width);
  float mean = 0;
  if (args.shape.centered) {
    visit([&](const Pack& x, int64_t, int) { mean += total(x); });
    mean = row_sum(mean) / static_cast<float>(args.shape.width);
  }
  float squares = 0;
  visit([&](const Pack& x, int64_t, int count) {
    const Pack centered = center(x, mean, count);
    squares += total(centered * centered);
  });
  const float inverse_deviation = rsqrtf(row_sum(squares) * share + args.eps);
  if (row.leads()) args.statistics[row.index] = {mean, inverse_deviation};

  visit([&](const Pack& x, int64_t column, int count) {
    const RawPack weight = fetch(args.weight, column, count);
    const RawPack bias = fetch(args.bias, column, count);
    store(args.sum, row.offset + column, count, x);
    Pack y = center(x, mean, count) * inverse_deviation;
    if (args.weight.data) y = y * unpack(weight, args.weight.dtype);
    store(args.y, row.offset + column, count, y + unpack(bias, args.bias.dtype));
  });
}

template <int Packs>
__global__ void __launch_bounds__(kMaxRowThreads) forward_held(NormForward args) {
  const Row row{blockIdx.x, args.shape.rows, args.shape.width};
  RawPack x[Packs];
  RawPack branch[Packs];
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    const int64_t column = Row::column(p);
    x[p] = fetch(args.x, row.offset + column, valid(column, row.width));
    branch[p] = fetch(args.branch, row.offset + column, valid(column, row.width));
  }
  Pack sum[Packs];
#pragma unroll
  for (int p = 0; p < Packs; ++p) sum[p] = add_branch(args, x[p], branch[p]);
  normalize(args, row, [&](const auto& body) {
#pragma unroll
    for (int p = 0; p < Packs; ++p) body(sum[p], Row::column(p), valid(Row::column(p), row.width));
  });
}

__global__ void __launch_bounds__(kMaxRowThreads) forward_wide(NormForward args) {
  const Row row{blockIdx.x, args.shape.rows, args.shape.width};
  normalize(args, row, [&](const auto& body) {
    row.for_each_pack([&](int64_t column, int count) {
      const int64_t at = row.offset + column;
      body(add_branch(args, fetch(args.x, at, count), fetch(args.branch, at, count)), column,
           count);
    });
  });
}

/// Backward's view of one pack.
struct Gradient {
  Pack normalized;
  Pack dy;

  __device__ Pack weighted(const NormBackward& args, int64_t column, int count) const {
    return args.weight.data ? dy * load(args.weight, column, count) : dy;
  }
};

__device__ Gradient prepare(const NormBackward& args, RowStatistics statistics, const RawPack& sum,
                            const RawPack& dy, int count) {
  return {
      center(unpack(sum, args.sum.dtype), statistics.mean, count) * statistics.inverse_deviation,
      unpack(dy, args.dy.dtype)};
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
    const float share = 1 / static_cast<float>(shape.width);
    along_ = {shape.centered ? sums.x * share : 0, sums.y * share};
  }

  __device__ Pack remove(const Pack& weighted, const Pack& normalized) const {
    return generate([&](int i) { return weighted[i] - along_.x - normalized[i] * along_.y; });
  }

 private:
  float2 along_{};
};

__device__ void store_gradient(const NormBackward& args, int64_t at, int count, const Pack& value) {
  store(args.dx, at, count, value);
  store(args.dbranch, at, count, value);
}

template <int Packs>
__global__ void __launch_bounds__(kMaxRowThreads) backward_held(NormBackward args) {
  const NormShape& shape = args.shape;
  Pack dweight[Packs]{};
  Pack dbias[Packs]{};
  for (int64_t group = blockIdx.x; group * blockDim.y < shape.rows; group += gridDim.x) {
    const Row row{group, shape.rows, shape.width};
    const RowStatistics statistics = row.exists() ? args.statistics[row.index] : RowStatistics{};
    RawPack sum[Packs];
    RawPack dy[Packs];
    RawPack dsum[Packs];
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      const int64_t at = row.offset + Row::column(p);
      const int count = valid(Row::column(p), row.width);
      sum[p] = fetch(args.sum, at, count);
      dy[p] = fetch(args.dy, at, count);
      dsum[p] = fetch(args.dsum, at, count);
    }
    Pack normalized[Packs];
    Pack weighted[Packs];
    Projection projection;
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      const int count = valid(Row::column(p), row.width);
      const Gradient gradient = prepare(args, statistics, sum[p], dy[p], count);
      dweight[p] = dweight[p] + gradient.dy * gradient.normalized;
      dbias[p] = dbias[p] + gradient.dy;
      normalized[p] = gradient.normalized;
      weighted[p] = gradient.weighted(args, Row::column(p), count);
      projection.add(weighted[p], normalized[p]);
    }
    projection.finish(shape);
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      const Pack dx = projection.remove(weighted[p], normalized[p]) * statistics.inverse_deviation;
      store_gradient(args, row.offset + Row::column(p), valid(Row::column(p), row.width),
                     dx + unpack(dsum[p], args.dsum.dtype));
    }
  }
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    const int64_t at = blockIdx.x * shape.width + Row::column(p);
    const int count = threadIdx.y == 0 ? valid(Row::column(p), shape.width) : 0;
    store({args.dweight_parts}, at, count, column_sum(dweight[p]));
    store({args.dbias_parts}, at, count, column_sum(dbias[p]));
  }
}

/// A block is one row wide here, and keeps its parts of the parameter gradients in memory.
__global__ void __launch_bounds__(kMaxRowThreads) backward_wide(NormBackward args) {
  const NormShape& shape = args.shape;
  for (int64_t index = blockIdx.x; index < shape.rows; index += gridDim.x) {
    const Row row{index, shape.rows, shape.width};
    const RowStatistics statistics = args.statistics[index];
    const auto read = [&](int64_t column, int count) {
      const int64_t at = row.offset + column;
      return prepare(args, statistics, fetch(args.sum, at, count), fetch(args.dy, at, count),
                     count);
    };
    Projection projection;
    row.for_each_pack([&](int64_t column, int count) {
      const Gradient gradient = read(column, count);
      const int64_t part = blockIdx.x * shape.width + column;
      const bool add = index != blockIdx.x;
      store({args.dweight_parts, DType::fp32, add}, part, count, gradient.dy * gradient.normalized);
      store({args.dbias_parts, DType::fp32, add}, part, count, gradient.dy);
      projection.add(gradient.weighted(args, column, count), gradient.normalized);
    });
    projection.finish(shape);
    row.for_each_pack([&](int64_t column, int count) {
      const Gradient gradient = read(column, count);
      const Pack dx =
          projection.remove(gradient.weighted(args, column, count), gradient.normalized);
      store_gradient(
          args, row.offset + column, count,
          dx * statistics.inverse_deviation + load(args.dsum, row.offset + column, count));
    });
  }
}

template <class Kernel>
Kernel choose(int64_t width, Kernel one_pack, Kernel two_packs, Kernel wide) {
  if (width > kWidestHeld) return wide;
  return packs_per_thread(width) == 1 ? one_pack : two_packs;
}

}  // namespace

void run(const Cuda& cuda, const NormForward& args) {
  const dim3 block = block_for(args.shape);
  const auto kernel = choose(args.shape.width, forward_held<1>, forward_held<2>, forward_wide);
  kernel<<<row_grid(args.shape.rows, block), block, 0, cuda.stream>>>(args);
  check_launch("norm");
}

// As many blocks as are resident at once: more would only add parts to write and sum.
int64_t norm_backward_parts(const Cuda& cuda, const NormShape& shape) {
  const dim3 block = block_for(shape);
  const int64_t resident = int64_t{cuda.multiprocessors} * (kMaxRowThreads / (block.x * block.y));
  return std::min<int64_t>(row_grid(shape.rows, block), resident);
}

void run(const Cuda& cuda, const NormBackward& args) {
  const auto kernel = choose(args.shape.width, backward_held<1>, backward_held<2>, backward_wide);
  kernel<<<static_cast<unsigned>(args.parts), block_for(args.shape), 0, cuda.stream>>>(args);
  check_launch("norm backward");
}

}  // namespace hs::kernels
