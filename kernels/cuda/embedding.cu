// Backward sorts the positions by id and gives each id to one block, which adds its rows in a fixed
// order. Atomic adds would give different bits from run to run.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/copy.h"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/embedding.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kSummingWarps = 4;
constexpr int kSummingThreads = kSummingWarps * kWarp;

__global__ void __launch_bounds__(kMaxRowThreads) look_up(EmbeddingForward args) {
  const Lookup& lookup = args.lookup;
  const Row row{blockIdx.x, lookup.count, lookup.width};
  if (!row.exists()) return;
  const int32_t id = lookup.ids[row.index];
  const bool in_range = id >= 0 && id < lookup.table_rows;
  if (!in_range && row.leads()) report(args.bad_id, id, lookup.table_rows);
  row.for_each_pack([&](int64_t column, int count) {
    const Pack values = in_range ? load(args.table, id * lookup.width + column, count)
                                 : generate([](int) { return NAN; });
    store(args.y, row.offset + column, count, values);
  });
}

/// The workspace: four arrays of `count` numbers, then the sort's own.
class Sorting {
 public:
  Sorting(std::byte* workspace, const Lookup& lookup)
      : workspace_(workspace), lookup_(lookup), array_bytes_(round_up(lookup.count * 4, 256)) {
    sort(nullptr, nullptr);
  }

  int64_t bytes() const { return 4 * array_bytes_ + static_cast<int64_t>(sort_bytes_); }
  uint32_t* ids() const { return array(0); }
  uint32_t* positions() const { return array(1); }
  uint32_t* sorted_ids() const { return array(2); }
  uint32_t* sorted_positions() const { return array(3); }
  void sort(cudaStream_t stream) { sort(array(4), stream); }

 private:
  uint32_t* array(int64_t index) const {
    return workspace_ ? reinterpret_cast<uint32_t*>(workspace_ + index * array_bytes_) : nullptr;
  }

  void sort(void* scratch, cudaStream_t stream) {
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(lookup_.table_rows)));
    check(cub::DeviceRadixSort::SortPairs(scratch, sort_bytes_, ids(), sorted_ids(), positions(),
                                          sorted_positions(), static_cast<uint32_t>(lookup_.count),
                                          0, bits, stream),
          "embedding backward: sort");
  }

  std::byte* workspace_;
  Lookup lookup_;
  int64_t array_bytes_;
  size_t sort_bytes_ = 0;
};

__global__ void number_ids(Lookup lookup, uint32_t* ids, uint32_t* positions) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= lookup.count) return;
  // Every id outside the table becomes the first one past it.
  ids[i] = min(static_cast<uint32_t>(lookup.ids[i]), static_cast<uint32_t>(lookup.table_rows));
  positions[i] = static_cast<uint32_t>(i);
}

/// One block for each sorted position; those that start a run of equal ids add up that run.
__global__ void __launch_bounds__(kSummingThreads)
    sum_runs(EmbeddingBackward args, const uint32_t* ids, const uint32_t* positions) {
  const Lookup& lookup = args.lookup;
  const int64_t first = blockIdx.x;
  const uint32_t id = ids[first];
  if (id == lookup.table_rows || (first > 0 && ids[first - 1] == id)) return;
  int64_t end = first;
  for (int found = kSummingThreads; found == kSummingThreads; end += found) {
    const int64_t i = end + int64_t{threadIdx.y} * kWarp + threadIdx.x;
    found = __syncthreads_count(i < lookup.count && ids[i] == id);
  }

  constexpr int64_t kInFlight = 4;
  const int64_t column = Row::column(blockIdx.y);
  const int count = valid(column, lookup.width);
  Pack partial{};
  for (int64_t i = first + threadIdx.y; i < end; i += kInFlight * kSummingWarps) {
    RawPack raw[kInFlight];
#pragma unroll
    for (int64_t j = 0; j < kInFlight; ++j) {
      const int64_t at = i + j * kSummingWarps;
      raw[j] = at < end ? fetch(args.dy, positions[at] * lookup.width + column, count) : RawPack{};
    }
#pragma unroll
    for (const RawPack& pack : raw) partial = partial + unpack(pack, args.dy.dtype);
  }
  const Pack sum = column_sum(partial);
  if (threadIdx.y == 0) store(args.dtable, id * lookup.width + column, count, sum);
}

}  // namespace

void run(const Cuda& cuda, const EmbeddingForward& args) {
  for_each_row(cuda, "embedding", look_up, args, args.lookup.count, args.lookup.width);
}

int64_t workspace_bytes(const Cuda& /*cuda*/, const EmbeddingBackward& args) {
  return Sorting{nullptr, args.lookup}.bytes();
}

void run(const Cuda& cuda, const EmbeddingBackward& args) {
  const Lookup& lookup = args.lookup;
  if (!args.dtable.accumulate) run(cuda, Fill{args.dtable, lookup.table_rows * lookup.width, 0});
  if (lookup.count == 0 || lookup.width == 0) return;

  Sorting sorting{cuda.workspace, lookup};
  const auto blocks = static_cast<unsigned>(ceil_div(lookup.count, kElementwiseThreads));
  number_ids<<<blocks, kElementwiseThreads, 0, cuda.stream>>>(lookup, sorting.ids(),
                                                              sorting.positions());
  check_launch("embedding backward");
  sorting.sort(cuda.stream);
  const dim3 grid(lookup.count, ceil_div(lookup.width, int64_t{kWarp} * kPack));
  sum_runs<<<grid, dim3(kWarp, kSummingWarps), 0, cuda.stream>>>(args, sorting.sorted_ids(),
                                                                 sorting.sorted_positions());
  check_launch("embedding backward");
}

}  // namespace hs::kernels
