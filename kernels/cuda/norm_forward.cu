// The variance is taken about the mean, free of cancellation.
#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/norm_layout.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// x + dropout(branch), rounded as it is stored: backward will normalize that.
template <class Layout>
__device__ Pack add_branch(const NormForward& args, int64_t at, const RawPack& x,
                           const RawPack& branch) {
  using Stream = typename Layout::Stream;
  const Pack values = unpack(x, Stream::type(args.x.dtype));
  if (!args.branch.data) return values;
  Pack added = unpack(branch, Layout::Branch::type(args.branch.dtype));
  if (args.dropout.key) {
    added = added * mask_at({args.dropout.key, args.dropout.rate}, Stream::start(at));
  }
  const DType stored = Stream::type(args.sum.dtype);
  return unpack(repack(values + added, stored), stored);
}

/// `visit(body)` calls `body(values, column, count)` for each of this thread's packs of the sum.
template <class Layout, class Visit>
__device__ void normalize(const NormForward& args, const Row& row, const Visit& visit) {
  using Affine = typename Layout::Affine;
  const auto width = static_cast<float>(args.shape.width);
  float mean = 0;
  if (args.shape.centered) {
    visit([&](const Pack& x, int64_t, int) { mean += total(x); });
    mean = row_sum(mean) / width;
  }
  float squares = 0;
  visit([&](const Pack& x, int64_t column, int count) {
    store<typename Layout::Stream>(args.sum, row.offset + column, count, x);
    const Pack centered = center(x, mean, count);
    squares += total(centered * centered);
  });
  const float inverse_deviation = rsqrtf(__fdividef(row_sum(squares), width) + args.eps);
  if (row.leads()) args.statistics[row.index] = {mean, inverse_deviation};

  visit([&](const Pack& x, int64_t column, int count) {
    const RawPack weight = fetch<Affine>(args.weight, column, count);
    const RawPack bias = fetch<Affine>(args.bias, column, count);
    Pack y = center(x, mean, count) * inverse_deviation;
    if (args.weight.data) y = y * unpack(weight, args.weight.dtype);
    if (args.bias.data) y = y + unpack(bias, args.bias.dtype);
    store<typename Layout::Branch>(args.y, row.offset + column, count, y);
  });
}

template <class Layout, int Packs>
__global__ void __launch_bounds__(kMaxRowThreads) norm_held(NormForward args) {
  using Stream = typename Layout::Stream;
  await_earlier_kernels();
  const Row row{blockIdx.x, args.shape.rows, args.shape.width};
  const auto count = [&](int p) { return Stream::valid(Row::column(p), row.width); };
  RawPack x[Packs];
  RawPack branch[Packs];
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    const int64_t at = row.offset + Row::column(p);
    x[p] = fetch<Stream>(args.x, at, count(p));
    branch[p] = fetch<typename Layout::Branch>(args.branch, at, count(p));
  }
  Pack sum[Packs];
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    sum[p] = add_branch<Layout>(args, row.offset + Row::column(p), x[p], branch[p]);
  }
  normalize<Layout>(args, row, [&](const auto& body) {
#pragma unroll
    for (int p = 0; p < Packs; ++p) body(sum[p], Row::column(p), count(p));
  });
}

__global__ void __launch_bounds__(kMaxRowThreads) norm_wide(NormForward args) {
  await_earlier_kernels();
  const Row row{blockIdx.x, args.shape.rows, args.shape.width};
  normalize<AnyLayout>(args, row, [&](const auto& body) {
    row.for_each_pack([&](int64_t column, int count) {
      const int64_t at = row.offset + column;
      body(add_branch<AnyLayout>(args, at, fetch(args.x, at, count), fetch(args.branch, at, count)),
           column, count);
    });
  });
}

template <class Layout>
struct Kernels {
  static auto held(int64_t width) {
    return packs_per_thread(width) == 1 ? norm_held<Layout, 1> : norm_held<Layout, 2>;
  }
};

}  // namespace

void run(const Cuda& cuda, const NormForward& args) {
  const auto kernel =
      args.shape.width > kWidestHeld
          ? norm_wide
          : held_kernel<Kernels>(args.shape.width, {.stream = {args.x, as_input(args.sum)},
                                                    .branch = {args.branch, as_input(args.y)},
                                                    .affine = {args.weight, args.bias}});
  const dim3 block = block_for(args.shape);
  start(cuda, "norm", kernel, {row_grid(args.shape.rows, block), block}, args);
}

}  // namespace hs::kernels
