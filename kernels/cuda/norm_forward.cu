// The variance is taken about the mean, free of cancellation.
#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/norm_layout.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kMostPacks = 4;
constexpr unsigned kBlockThreads = 128;

/// What else a kernel is compiled for, since the code that it skips still costs it time.
enum class Variant : uint8_t {
  small,  // one pack for each thread: too little work to fill the GPU otherwise
  residual,
  plain,  // no branch; it pays only in a half stream
};

HS_HOST_DEVICE constexpr int packs_of(Variant variant) {
  return variant == Variant::small ? 1 : kMostPacks;
}

/// x + dropout(branch), rounded as it is stored: backward will normalize that.
template <class Layout>
__device__ Pack add_branch(const NormForward& args, const DropoutMask& mask, int64_t at,
                           const RawPack& x, const RawPack& branch) {
  using Stream = Layout::Stream;
  const Pack values = unpack(x, Stream::type(args.x.dtype));
  if (!args.branch.data) return values;
  Pack added = unpack(branch, Layout::Branch::type(args.branch.dtype));
  if (args.dropout.key) added = added * mask_at(mask, Stream::start(at));
  const DType stored = Stream::type(args.sum.dtype);
  return unpack(repack(values + added, stored), stored);
}

/// `visit(body)` calls `body(values, column, count)` for each of this thread's packs of the sum.
template <class Layout, class Affine, class Visit>
__device__ void normalize(const NormForward& args, const Row& row, const Visit& visit) {
  const auto width = static_cast<float>(args.shape.width);
  float mean = 0;
  if (args.shape.centered) {
    visit([&](const Pack& x, int64_t, int) { mean += total(x); });
    mean = row_sum(mean) / width;  // exact for a constant row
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
    const int64_t at = row.offset + column;
    Pack y = standardize(x, {mean, inverse_deviation}, count);
    if (Layout::kMayBeMixed)
      store<typename Layout::Standardized>({args.standardized.data, DType::fp16}, at, count, y);
    Pack gains = unpack(weight, Affine::type(args.weight.dtype)) + args.gain_offset;
    if (Layout::kMayBeMixed && args.kept == KeptRows::y)
      gains = generate([&](int i) { return invertible(gains[i]); });
    if (args.weight.data) y = y * gains;
    y = y + unpack(bias, Affine::type(args.bias.dtype));
    store<typename Layout::Branch>(args.y, at, count, y);
    if (Layout::kMayBeMixed) store<typename Layout::Stream>(args.wide_y, at, count, y);
  });
}

template <class Layout, class Affine, Variant Kind>
__global__ void __launch_bounds__(kRowBlockThreads, Layout::Branch::kSize == 2 ? 3 : 2)
    norm_held(NormForward args) {
  constexpr int kPacks = packs_of(Kind);
  if constexpr (Kind == Variant::plain) {
    args.branch = {};
    args.sum = {};
  }
  if (gridDim.x == 1) prefetch_all(args.weight, args.shape.width);  // as in generation
  await_earlier_kernels();
  const Row row{blockIdx.x, args.shape.rows, args.shape.width};
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  RawPack x[kPacks];
  RawPack branch[kPacks];
  for_each_held<typename Layout::Stream, kPacks>(row.width, [&](int p, unsigned column, int count) {
    x[p] = fetch<typename Layout::Stream>(args.x, row.offset + column, count);
    branch[p] = fetch<typename Layout::Branch>(args.branch, row.offset + column, count);
  });
  Pack sum[kPacks];
  for_each_held<typename Layout::Stream, kPacks>(row.width, [&](int p, unsigned column, int) {
    sum[p] = add_branch<Layout>(args, mask, row.offset + column, x[p], branch[p]);
  });
  normalize<Layout, Affine>(args, row, [&](const auto& body) {
    for_each_held<typename Layout::Stream, kPacks>(
        row.width, [&](int p, unsigned column, int count) { body(sum[p], column, count); });
  });
}

__global__ void __launch_bounds__(kMaxRowThreads) norm_wide(NormForward args) {
  await_earlier_kernels();
  const Row row{blockIdx.x, args.shape.rows, args.shape.width};
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  normalize<AnyLayout, AnyPacks>(args, row, [&](const auto& body) {
    row.for_each_pack([&](int64_t column, int count) {
      const int64_t at = row.offset + column;
      body(add_branch<AnyLayout>(args, mask, at, fetch(args.x, at, count),
                                 fetch(args.branch, at, count)),
           column, count);
    });
  });
}

template <class Layout, class Affine>
auto held_kernel(Variant variant) {
  using enum Variant;
  if (variant == small) return norm_held<Layout, Affine, small>;
  if constexpr (Layout::Stream::kSize == 2) {
    if (variant == plain) return norm_held<Layout, Affine, plain>;
  }
  return norm_held<Layout, Affine, residual>;
}

Variant variant_for(const Cuda& cuda, const NormForward& args) {
  constexpr int64_t kResidentThreads = 1536;
  const auto [rows, width, centered] = args.shape;
  const bool is_small = width <= int64_t{kPack} * kRowBlockThreads &&
                        rows * width <= kPack * kResidentThreads * cuda.multiprocessors;
  if (is_small) return Variant::small;
  return args.branch.data ? Variant::residual : Variant::plain;
}

}  // namespace

void run(const Cuda& cuda, const NormForward& args) {
  const int64_t width = args.shape.width;
  auto kernel = width > kWidestHeld ? norm_wide : norm_held<AnyLayout, AnyPacks, Variant::residual>;
  int packs = kMostPacks;
  const auto specialize = [&]<DType S, DType B>(KnownLayout<S, B>) {
    const Variant variant = variant_for(cuda, args);
    if (are_whole_packs_of(DType::fp32, width, {args.weight, args.bias})) {
      kernel = held_kernel<KnownLayout<S, B>, WholePacksOf<DType::fp32>>(variant);
    } else if (are_whole_packs_of(B, width, {args.weight, args.bias})) {  // frozen, or at O3
      kernel = held_kernel<KnownLayout<S, B>, WholePacksOf<B>>(variant);
    } else {
      return;
    }
    packs = packs_of(variant);
  };
  if (width <= kWidestHeld) {
    with_known_layout(
        width,
        {{args.x, as_input(args.sum), as_input(args.wide_y)}, {args.branch, as_input(args.y)}},
        specialize);
  }
  const dim3 block = block_for(args.shape, packs, kBlockThreads);
  start(cuda, "norm", kernel, {row_grid(args.shape.rows, block), block}, args);
}

}  // namespace hs::kernels
