// A long axis is cut into segments to fill the GPU, and a second launch adds their partial sums:
// no atomics, so the order of additions is fixed.
#include <algorithm>

#include "kernels/cuda/rows.cuh"
#include "kernels/reduce.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kStripPacks = 8;  // a 128-byte line of halves
constexpr int64_t kStripWidth = int64_t{kStripPacks} * kPack;
constexpr int64_t kStripRows = kRowBlockThreads / kStripPacks;

/// A Sum whose output is [outer, segments, inner].
struct SegmentedSum {
  Sum sum;
  int64_t segments;
  int64_t segment_length;
};

__global__ void __launch_bounds__(kMaxRowThreads) sum_rows(SegmentedSum args) {
  await_earlier_kernels();
  const Sum& sum = args.sum;
  Row row{blockIdx.x, sum.axis.outer * args.segments, 1};
  const bool leads = row.leads();
  const int64_t first = row.index % args.segments * args.segment_length;
  row.offset = row.index / args.segments * sum.axis.length + first;
  if (row.exists()) row.width = min(args.segment_length, sum.axis.length - first);
  float partial = 0;
  row.for_each_pack([&](int64_t column, int count) {
    partial += total(load(sum.x, row.offset + column, count));
  });
  const float result = row_sum(partial) * sum.scale;
  if (leads) store(sum.y, row.index, 1, {{result}});
}

__global__ void __launch_bounds__(kRowBlockThreads) sum_columns(SegmentedSum args) {
  await_earlier_kernels();
  constexpr int kInFlight = 4;
  const Sum& sum = args.sum;
  const Axis& axis = sum.axis;
  const auto strips = static_cast<unsigned>(ceil_div(axis.inner, kStripWidth));
  const unsigned output_row = blockIdx.x / strips;
  const auto segments = static_cast<unsigned>(args.segments);
  const int64_t column = blockIdx.x % strips * kStripWidth + int64_t{threadIdx.x} * kPack;
  const int count = valid(column, axis.inner);
  const int64_t first = output_row % segments * args.segment_length;
  const int64_t end = min(first + args.segment_length, axis.length);
  const int64_t base = output_row / segments * axis.length * axis.inner + column;

  Pack partial{};
  for (int64_t row = first + threadIdx.y; row < end; row += kInFlight * kStripRows) {
    RawPack raw[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t at = row + i * kStripRows;
      raw[i] = fetch(sum.x, base + at * axis.inner, at < end ? count : 0);
    }
#pragma unroll
    for (const RawPack& pack : raw) partial = partial + unpack(pack, sum.x.dtype);
  }
  const Pack result = column_sum(partial) * sum.scale;
  if (threadIdx.y == 0) store(sum.y, output_row * axis.inner + column, count, result);
}

constexpr int kPartColumns = 16;
constexpr int kPartRows = kRowBlockThreads / kPartColumns;

struct PartSums {
  PartSum all[GatheredSums::kMost];
};

__global__ void __launch_bounds__(kRowBlockThreads)
    sum_parts(const __grid_constant__ PartSums sums) {
  constexpr int kInFlight = 17;  // two parts for each of Hopper's multiprocessors, in one round
  __shared__ float partials[kPartRows][kPartColumns];
  const PartSum& sum = sums.all[blockIdx.y];
  const int64_t column = int64_t{blockIdx.x} * kPartColumns + threadIdx.x;
  const auto count = static_cast<unsigned>(column < sum.width ? sum.count : 0);
  await_earlier_kernels();
  float partial = 0;
#pragma unroll 1
  for (unsigned first = threadIdx.y; first < count; first += kInFlight * kPartRows) {
    float values[kInFlight];
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) {
      const unsigned part = first + i * kPartRows;
      values[i] = part < count ? sum.parts[part * sum.width + column] : 0;
    }
#pragma unroll
    for (const float value : values) partial += value;
  }
  partials[threadIdx.y][threadIdx.x] = partial;
  __syncthreads();
  if (threadIdx.y != 0 || column >= sum.width) return;
  for (int y = 1; y < kPartRows; ++y) partial += partials[y][threadIdx.x];
  store(sum.y, column, 1, {{partial}});
}

int64_t count_segments(const Cuda& cuda, const Axis& axis) {
  const int64_t shortest = axis.inner == 1 ? 16384 : 4 * kStripRows;
  if (axis.length <= 4 * shortest) return 1;
  const int64_t blocks = std::max<int64_t>(1, axis.outer * ceil_div(axis.inner, kStripWidth));
  return std::min(axis.length / shortest, ceil_div(2L * cuda.multiprocessors, blocks));
}

void sum_segments(const Cuda& cuda, const Sum& sum, int64_t segments) {
  const Axis& axis = sum.axis;
  const SegmentedSum args{sum, segments, round_up(ceil_div(axis.length, segments), kPack)};
  if (axis.inner == 1) {
    for_each_row(cuda, "sum", sum_rows, args, axis.outer * segments, args.segment_length);
    return;
  }
  const auto blocks =
      static_cast<unsigned>(axis.outer * segments * ceil_div(axis.inner, kStripWidth));
  if (blocks == 0) return;
  start(cuda, "sum", sum_columns, {blocks, dim3(kStripPacks, kStripRows)}, args);
}

}  // namespace

int64_t workspace_bytes(const Cuda& cuda, const Sum& args) {
  const int64_t segments = count_segments(cuda, args.axis);
  return segments == 1 ? 0 : args.axis.outer * segments * args.axis.inner * 4;
}

void run(const Cuda& cuda, const Sum& args) {
  const int64_t segments = count_segments(cuda, args.axis);
  if (segments == 1) {
    sum_segments(cuda, args, 1);
    return;
  }
  sum_segments(cuda, {args.x, {cuda.workspace}, args.axis}, segments);
  sum_segments(cuda,
               {{cuda.workspace}, args.y, {args.axis.outer, segments, args.axis.inner}, args.scale},
               1);
}

void run(const Cuda& cuda, const GatheredSums& args) {
  PartSums sums{};
  std::ranges::copy(args.sums, sums.all);
  const int64_t widest = std::ranges::max(args.sums, {}, &PartSum::width).width;
  start(cuda, "gathered sums", sum_parts,
        {dim3(ceil_div(widest, kPartColumns), args.sums.size()), dim3(kPartColumns, kPartRows)},
        sums);
}

}  // namespace hs::kernels
