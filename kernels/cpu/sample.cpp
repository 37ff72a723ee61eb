#include "kernels/sample.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

// The sums are doubles, and so take two buffers.
enum Buffer : uint8_t { kLogits, kIds, kSums, kBuffers = kSums + 2 };

ThreadScratch scratch_for(const Sample& args) { return {kBuffers, args.classes}; }

int32_t draw(const Cpu& cpu, const Sample& args, int64_t row) {
  const auto buffer = [&](Buffer which) { return scratch_for(args).get(cpu, which); };
  const float* logits = load(args.logits, row * args.width, args.classes, buffer(kLogits));
  if (std::isnan(sum_of(args.classes, [=](int64_t i) { return logits[i] * 0; }))) return -1;
  const float highest = maximum_of(args.classes, logits);
  if (args.temperature == 0) {
    return static_cast<int32_t>(std::find(logits, logits + args.classes, highest) - logits);
  }

  const std::span cumulative{reinterpret_cast<double*>(buffer(kSums)),
                             static_cast<size_t>(args.top_k)};
  const std::span ids{reinterpret_cast<int32_t*>(buffer(kIds)), static_cast<size_t>(args.classes)};
  std::iota(ids.begin(), ids.end(), 0);
  if (args.top_k < args.classes || args.top_p < 1) {
    std::ranges::partial_sort(ids, ids.begin() + args.top_k, {},
                              [&](int32_t id) { return std::pair{-logits[id], id}; });
  }
  double total = 0;
  for (int32_t i = 0; i < args.top_k; ++i) {
    total += std::exp((double{logits[ids[i]]} - highest) / args.temperature);
    cumulative[i] = total;
  }
  const double nucleus = *std::ranges::lower_bound(cumulative, args.top_p * total);
  const auto drawn = std::ranges::upper_bound(cumulative, args.fraction_of(row) * nucleus);
  return ids[drawn - cumulative.begin()];
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const Sample& args) { return scratch_for(args).bytes(cpu); }

void run(const Cpu& cpu, const Sample& args) {
  vectorized_for(cpu, args.rows, args.classes,
                 [&](int64_t row) { args.drawn[row] = draw(cpu, args, row); });
}

}  // namespace hs::kernels
