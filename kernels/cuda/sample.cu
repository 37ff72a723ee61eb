// One block does all of a row, with no sort. It finds the cuts of top-k and top-p by bisection, and
// then draws among what is left in the order of the classes.
#include "kernels/cuda/rows.cuh"
#include "kernels/sample.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = kWarp * kWarp;

// A `Weight` gives what a class counts for, from its logit and its number.

template <class Body>
__device__ void for_each_class(const Sample& args, const Body& body) {
  const Row row{blockIdx.x, args.rows, args.classes};
  Input logits = args.logits;
  // The row may be wider than its classes.
  logits.data = static_cast<const char*>(logits.data) +
                blockIdx.x * (args.width - args.classes) * (logits.dtype == DType::fp32 ? 4 : 2);
  row.stream<AnyPacks>(logits, [&](int64_t first, int count, const RawPack& raw) {
    const Pack pack = unpack(raw, logits.dtype);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i < count) body(pack[i], static_cast<int>(first) + i);
    }
  });
}

template <class Weight>
__device__ float total_of(const Sample& args, const Weight& weight) {
  float sum = 0;
  for_each_class(args, [&](float logit, int id) { sum += weight(logit, id); });
  return row_sum(sum);
}

/// The class at which the running sum of the weights reaches `wanted`. It never has a weight of 0.
/// Each warp sums a share of the range, and the share that holds the class is the next range.
template <class Weight>
__device__ int class_reaching(const Sample& args, const Weight& weight, float wanted) {
  __shared__ float shares[kWarp];
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  int first = 0;
  for (int size = args.classes; size > 1;) {
    const int share = (size + kWarp - 1) / kWarp;
    const int end = first + min(size, (warp + 1) * share);
    float sum = 0;
#pragma unroll 8
    for (int id = first + warp * share + lane; id < end; id += kWarp) {
      sum += weight(load(args.logits, blockIdx.x * args.width + id, 1)[0], id);
    }
    sum = warp_reduce(sum, Add{});
    __syncthreads();  // the last shares have been read
    if (lane == 0) shares[warp] = sum;
    __syncthreads();

    int chosen = 0;
    float passed = 0;
    float before = 0;
    for (int i = 0; i < kWarp; ++i) {
      if (shares[i] > 0 && (passed < wanted || passed == 0)) {
        chosen = i;
        before = passed;
      }
      passed += shares[i];
    }
    wanted -= before;
    first += chosen * share;
    size = min(share, size - chosen * share);
  }
  return first;
}

/// The least likely class that is kept.
struct Cut {
  __device__ bool keeps(float x, int id) const { return x > logit || (x == logit && id <= last); }

  float logit;
  int last;
};

/// Keeps the fewest of the likeliest classes whose weights add up to `wanted`. `low` and `high` are
/// logits that enclose the cut.
template <class Weight>
__device__ Cut cut_reaching(const Sample& args, const Weight& weight, float wanted, float low,
                            float high) {
  float above = 0;
  while (low < high) {
    const float middle = low / 2 + high / 2;
    const float pivot = middle > low && middle < high ? middle : high;
    float sum = 0;
    float lowest_kept = high;
    float highest_dropped = low;
    for_each_class(args, [&](float logit, int id) {
      if (logit >= pivot) {
        sum += weight(logit, id);
        lowest_kept = fminf(lowest_kept, logit);
      } else {
        highest_dropped = fmaxf(highest_dropped, logit);
      }
    });
    sum = row_sum(sum);
    if (sum >= wanted) {
      low = -row_max(-lowest_kept);
    } else {
      high = row_max(highest_dropped);
      above = sum;
    }
  }
  const auto tied = [&](float logit, int id) { return logit == low ? weight(logit, id) : 0; };
  return {low, class_reaching(args, tied, wanted - above)};
}

__device__ int draw(const Sample& args) {
  float lowest = INFINITY;
  float highest = -INFINITY;
  int likeliest = 0;
  for_each_class(args, [&](float logit, int id) {
    lowest = fminf(lowest, logit);
    if (logit > highest) likeliest = id;
    highest = isfinite(logit) ? fmaxf(highest, logit) : INFINITY;
  });
  const float own_highest = highest;
  highest = row_max(highest);
  if (highest == INFINITY) return -1;
  if (args.temperature == 0) {
    return static_cast<int>(
        -row_max(own_highest == highest ? -static_cast<float>(likeliest) : -INFINITY));
  }
  const auto one = [](float /*logit*/, int /*id*/) { return 1.0F; };

  Cut cut{-row_max(-lowest), args.classes};
  const float to_log2 = fminf(kLog2E / args.temperature, FLT_MAX);
  const auto probability = [&](float logit, int id) {
    return cut.keeps(logit, id) ? fast_exp2((logit - highest) * to_log2) : 0;
  };
  if (args.top_k < args.classes) {
    cut = cut_reaching(args, one, static_cast<float>(args.top_k), cut.logit, highest);
  }
  if (args.top_p < 1) {
    cut = cut_reaching(args, probability, args.top_p * total_of(args, probability), cut.logit,
                       highest);
  }
  return class_reaching(
      args, probability,
      static_cast<float>(args.fraction_of(blockIdx.x)) * total_of(args, probability));
}

__global__ void __launch_bounds__(kThreads) sample(Sample args) {
  await_earlier_kernels();
  const int drawn = draw(args);
  if (threadIdx.x == 0) args.drawn[blockIdx.x] = drawn;
}

}  // namespace

void run(const Cuda& cuda, const Sample& args) {
  start(cuda, "sample", sample, {static_cast<unsigned>(args.rows), kThreads}, args);
}

}  // namespace hs::kernels
