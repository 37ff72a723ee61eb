// Backward sorts the positions by id and adds up each run of equal ids in a fixed order: atomic
// adds would give different bits from run to run. A frequent id is shared out among warps, one for
// each segment of the sorted positions, and a second kernel adds what they found.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/copy.h"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/stored.cuh"
#include "kernels/embedding.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kSegment = 2 * kWarp;
constexpr int kSummingWarps = 4;

__global__ void __launch_bounds__(kMaxRowThreads) look_up(EmbeddingForward args) {
  await_earlier_kernels();
  const Lookup& lookup = args.lookup;
  const Row row{blockIdx.x, lookup.count, lookup.width};
  if (!row.exists()) return;
  const int32_t id = lookup.ids[row.index];
  const bool in_range = id >= 0 && id < lookup.table_rows;
  if (!in_range && row.leads()) report(args.bad_id, id, lookup.table_rows);
  const int64_t position = static_cast<uint32_t>(row.index) % static_cast<uint32_t>(args.length);
  row.for_each_pack([&](int64_t column, int count) {
    Pack values = in_range ? load_master(args.table, id * lookup.width + column, count)
                           : generate([](int) { return NAN; });
    if (args.positions.values)
      values = values + load_master(args.positions, position * lookup.width + column, count);
    store(args.y, row.offset + column, count, values);
  });
}

/// The workspace: four arrays of `count` numbers, a row for each segment, then the sort's own.
class Sorting {
 public:
  Sorting(std::byte* workspace, const Lookup& lookup)
      : workspace_(workspace),
        lookup_(lookup),
        array_bytes_(round_up(lookup.count * 4, 256)),
        sums_bytes_(round_up(ceil_div(lookup.count, kSegment) * lookup.width * 4, 256)) {
    sort(nullptr, nullptr);
  }

  int64_t bytes() const {
    return 4 * array_bytes_ + sums_bytes_ + static_cast<int64_t>(sort_bytes_);
  }
  uint32_t* ids() const { return array(0); }
  uint32_t* positions() const { return array(1); }
  uint32_t* sorted_ids() const { return array(2); }
  uint32_t* sorted_positions() const { return array(3); }
  float* segment_sums() const { return reinterpret_cast<float*>(array(4)); }
  void sort(cudaStream_t stream) { sort(workspace_ + 4 * array_bytes_ + sums_bytes_, stream); }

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
  int64_t sums_bytes_;
  size_t sort_bytes_ = 0;
};

__global__ void number_ids(Lookup lookup, uint32_t* ids, uint32_t* positions) {
  await_earlier_kernels();
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= lookup.count) return;
  // Every id outside the table becomes the first one past it.
  ids[i] = min(static_cast<uint32_t>(lookup.ids[i]), static_cast<uint32_t>(lookup.table_rows));
  positions[i] = static_cast<uint32_t>(i);
}

struct Runs {
  EmbeddingBackward args;
  const uint32_t* ids;
  const uint32_t* positions;
  float* segment_sums;  // of the run that each segment takes over from the one before
};

/// How many in a row, from the warp's first lane on, hold true.
__device__ int count_leading(bool holds) {
  return __clz(static_cast<int>(__brev(~__ballot_sync(0xFFFFFFFF, holds))));
}

/// The sum of `rows` packs of `from`, the i-th of them at `source(i)`.
template <class Source>
__device__ Pack sum_packs(Input from, int rows, int count, const Source& source) {
  constexpr int kInFlight = 8;
  Pack sum{};
  for (int first = 0; first < rows; first += kInFlight) {
    RawPack raw[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      raw[i] = first + i < rows ? fetch(from, source(first + i), count) : RawPack{};
    }
#pragma unroll
    for (const RawPack& pack : raw) sum = sum + unpack(pack, from.dtype);
  }
  return sum;
}

/// One warp for each sorted position. Those that start a run or a segment add up to the end of it.
__global__ void sum_runs(Runs runs) {
  await_earlier_kernels();
  const Lookup& lookup = runs.args.lookup;
  const int64_t first = int64_t{blockIdx.x} * kSummingWarps + threadIdx.y;
  if (first >= lookup.count) return;
  const uint32_t id = runs.ids[first];
  const bool continues = first > 0 && runs.ids[first - 1] == id;
  if (id == lookup.table_rows || (continues && first % kSegment != 0)) return;

  const int64_t end = min(lookup.count, round_up(first + 1, kSegment));
  const auto is_in_run = [&](int64_t i) { return i < end && runs.ids[i] == id; };
  const int rows = count_leading(is_in_run(first + threadIdx.x)) +
                   count_leading(is_in_run(first + kWarp + threadIdx.x));
  const int64_t column = Row::column(blockIdx.y);
  const int count = valid(column, lookup.width);
  const Pack sum = sum_packs(runs.args.dy, rows, count, [&](int i) {
    return runs.positions[first + i] * lookup.width + column;
  });
  if (continues) {
    store({runs.segment_sums}, first / kSegment * lookup.width + column, count, sum);
  } else {
    store(runs.args.dtable, id * lookup.width + column, count, sum);
  }
}

/// One warp for each segment. The first that continues a run adds the sums of all that do.
__global__ void sum_segments(Runs runs) {
  await_earlier_kernels();
  const Lookup& lookup = runs.args.lookup;
  const int64_t segment = blockIdx.x;
  const int64_t first = segment * kSegment;
  const uint32_t id = runs.ids[first];
  const auto continues = [&](int64_t at) {
    return at > 0 && at < lookup.count && runs.ids[at - 1] == id && runs.ids[at] == id;
  };
  if (id == lookup.table_rows || !continues(first) || continues(first - kSegment)) return;

  int rows = 0;
  for (int found = kWarp; found == kWarp; rows += found) {
    found = count_leading(continues(first + (int64_t{rows} + threadIdx.x) * kSegment));
  }
  const int64_t column = Row::column(blockIdx.y);
  const int count = valid(column, lookup.width);
  const Output dtable = runs.args.dtable;
  store({dtable.data, dtable.dtype, true}, id * lookup.width + column, count,
        sum_packs({runs.segment_sums}, rows, count,
                  [&](int i) { return (segment + i) * lookup.width + column; }));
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
  start(cuda, "embedding backward", number_ids, {blocks, kElementwiseThreads}, lookup,
        sorting.ids(), sorting.positions());
  sorting.sort(cuda.stream);
  const Runs runs{args, sorting.sorted_ids(), sorting.sorted_positions(), sorting.segment_sums()};
  const int64_t strips = ceil_div(lookup.width, int64_t{kWarp} * kPack);
  start(cuda, "embedding backward", sum_runs,
        {dim3(ceil_div(lookup.count, kSummingWarps), strips), dim3(kWarp, kSummingWarps)}, runs);
  start(cuda, "embedding backward", sum_segments,
        {dim3(ceil_div(lookup.count, kSegment), strips), kWarp}, runs);
}

}  // namespace hs::kernels
