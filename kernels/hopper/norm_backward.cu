// Registers allow too few threads here to keep memory busy with their own loads, so TMA
// brings a block's next rows to shared memory, an iteration or two ahead.
#include "kernels/cuda/norm_backward.cuh"
#include "kernels/hopper/tiles.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr int kMostStages = 2;
constexpr int kStagedBytesPerThread = 160;  // reading further ahead is slower

/// Where each tensor's rows lie in a stage, in bytes.
struct StageLayout {
  int dy;
  int dstream;
  int size;
  int stages;
  int64_t last_group;  // of blockDim.y rows
};

template <class Access>
__device__ Pack load_staged(const std::byte* rows, unsigned index, DType dtype = {}) {
  const auto* packs = reinterpret_cast<const uint4*>(rows + index * Access::kSize);
  const uint4 low = packs[0];
  const uint4 high = Access::kSize == 2 ? uint4{} : packs[1];
  return unpack({{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}},
                Access::type(dtype));
}

/// `row_sum` with one barrier, which the whole block passes: `partials` must differ from last time.
__device__ float2 sum_and_sync(float2 value, float2* partials) {
  value = warp_reduce(value, Add{});
  const unsigned warps = blockDim.x / kWarp;
  float2* of_row = partials + threadIdx.y * warps;
  if (warps > 1 && threadIdx.x % kWarp == 0) of_row[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (warps <= 1) return value;
  if (warps == 2) return Add{}(of_row[0], of_row[1]);
  return warp_reduce(threadIdx.x % kWarp < warps ? of_row[threadIdx.x % kWarp] : float2{}, Add{});
}

template <class Layout>
__global__ void __launch_bounds__(kMaxRowThreads)
    // NOLINTNEXTLINE(readability-function-cognitive-complexity): the layout settles many branches
    norm_backward_staged(const __grid_constant__ NormBackward args, StageLayout layout) {
  using Stream = Layout::Stream;
  using Branch = Layout::Branch;
  using Kept = KeptAccess<Layout>;
  extern __shared__ __align__(128) std::byte stages[];
  __shared__ Barrier filled[kMostStages];
  __shared__ float2 partials[2][kMaxRowThreads / kWarp];
  const NormShape& shape = args.shape;
  const Input dstream = stream_gradient(args);
  const bool loads = threadIdx.x == 0 && threadIdx.y == 0;
  // From the last rows to the first: the kernel before has left those in the cache.
  const int64_t stride = -int64_t{gridDim.x} * blockDim.y;
  const auto request = [&](int slot, int64_t first_row) {
    if (!loads || first_row < 0) return;
    const auto elements =
        static_cast<int>(min(int64_t{blockDim.y}, shape.rows - first_row) * shape.width);
    const auto load_rows = [&](int place, Input from, int size) {
      load_bytes(stages + slot * layout.size + place, filled[slot],
                 static_cast<const std::byte*>(from.data) + first_row * shape.width * size,
                 elements * size);
    };
    filled[slot].arrive_and_expect(
        elements * (Kept::kSize + Branch::kSize + (dstream.data ? Stream::kSize : 0)));
    load_rows(0, args.rows, Kept::kSize);
    load_rows(layout.dy, args.dy, Branch::kSize);
    if (dstream.data) load_rows(layout.dstream, dstream, Stream::kSize);
  };
  const auto statistics_of = [&](int64_t row) {
    return row >= 0 && row < shape.rows ? args.statistics[row] : RowStatistics{};
  };

  int64_t first_row = (layout.last_group - blockIdx.x) * blockDim.y;
  if (loads) {
    for (Barrier& barrier : filled) barrier.init(1);
    fence_async_proxy();
  }
  __syncthreads();
  await_earlier_kernels();
  for (int slot = 0; slot < layout.stages; ++slot) request(slot, first_row + slot * stride);
  RowStatistics next_statistics = statistics_of(first_row + threadIdx.y);
  const DropoutMask mask{args.dropout.key, args.dropout.rate};
  Pack weight[kBackwardPacks];
  for_each_held<Stream, kBackwardPacks>(shape.width, [&](int p, unsigned column, int count) {
    weight[p] = load_gains<WholePacks>(args, column, count);
  });

  ParameterSums<kBackwardPacks> sums;
  const unsigned staged_row = threadIdx.y * static_cast<unsigned>(shape.width);
  for (int iteration = 0, slot = 0, round = 0; first_row >= 0; first_row += stride, ++iteration) {
    const int64_t row = first_row + threadIdx.y;
    const int64_t width = row < shape.rows ? shape.width : 0;
    const RowStatistics statistics = next_statistics;
    next_statistics = statistics_of(row + stride);
    const std::byte* stage = stages + slot * layout.size;
    Pack normalized[kBackwardPacks];
    Pack direct[kBackwardPacks];
    Projection projection;
    filled[slot].wait(round);
    for_each_held<Stream, kBackwardPacks>(width, [&](int p, unsigned column, int count) {
      const unsigned at = staged_row + column;
      Pack dy = load_staged<Branch>(stage + layout.dy, at);
      if (Layout::kMayBeMixed && args.dwide_y.data) {
        dy = dy + load_staged<Stream>(stage + layout.dstream, at);
      }
      const Pack weighted = dy * weight[p];
      normalized[p] = standardized_from<Layout>(args, load_staged<Kept>(stage, at, args.rows.dtype),
                                                weight[p], statistics, count);
      sums.add(p, dy, normalized[p]);
      projection.add(weighted, normalized[p]);
      const Pack dsum = args.dsum.data ? load_staged<Stream>(stage + layout.dstream, at) : Pack{};
      direct[p] = weighted * statistics.inverse_deviation + dsum;
    });
    projection.finish(sum_and_sync(projection.along, partials[iteration % 2]), shape, statistics);
    request(slot, first_row + layout.stages * stride);
    if (++slot == layout.stages) {
      slot = 0;
      ++round;
    }
    for_each_held<Stream, kBackwardPacks>(width, [&](int p, unsigned column, int count) {
      store_gradient<Layout>(args, mask, row * shape.width + column, count,
                             projection.remove_from(direct[p], normalized[p]));
    });
  }
  sums.write<WholePacks>(args, reinterpret_cast<float*>(stages));
}

Refusal refusal(const Cuda& /*cuda*/, const NormBackward& args) {
  if (is_small(args.shape)) return "";
  if (args.shape.width > kWidestHeld || args.shape.width % kPack != 0) {
    return "TMA takes rows of a multiple of 8 elements, at most 8192";
  }
  // Other types are those of a single norm, such as the one before pooling, and need no warning.
  return with_backward_layout(args, [](auto /*layout*/) {}) ? Refusal{} : "";
}

void start_staged(const Cuda& cuda, const NormBackward& args) {
  const int64_t width = args.shape.width;
  const dim3 block = block_for(args.shape, kBackwardPacks);
  const auto bytes_of = [&](Input x) {
    return x.data ? static_cast<int>(block.y * width * size_of(x.dtype)) : 0;
  };
  StageLayout layout{.dy = bytes_of(args.rows), .dstream = bytes_of(args.rows) + bytes_of(args.dy)};
  layout.size = layout.dstream + bytes_of(stream_gradient(args));
  layout.last_group = row_grid(args.shape.rows, block) - 1;
  const int64_t iterations = layout.last_group / args.parts + 1;
  // A block of very wide rows has no neighbour to work while it waits.
  const bool is_alone = block.x > kRowBlockThreads;
  const int64_t room =
      is_alone ? kMostStages : block.x * block.y * kStagedBytesPerThread / layout.size;
  layout.stages =
      static_cast<int>(std::max<int64_t>(1, std::min<int64_t>({kMostStages, room, iterations})));
  const Grid grid{static_cast<unsigned>(args.parts), block,
                  std::max(layout.stages * layout.size, 4 * kPartScratch)};

  with_backward_layout(args, [&]<class Layout>(Layout) {
    start(cuda, "norm backward", norm_backward_staged<Layout>, grid, args, layout);
  });
}

}  // namespace

const Kernel<NormBackward> hopper::kStagedNormBackward{
    "staged by TMA", Generation::hopper, refusal, {start_staged}};

}  // namespace hs::kernels
