#include "kernels/sample.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace hs::kernels {
namespace {

int32_t draw(const Cpu& cpu, const Sample& args) {
  const std::span logits{args.logits, static_cast<size_t>(args.classes)};
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return -1;
  const auto likeliest = std::ranges::max_element(logits);
  if (args.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());

  const std::span cumulative{reinterpret_cast<double*>(cpu.workspace),
                             static_cast<size_t>(args.top_k)};
  const std::span ids{reinterpret_cast<int32_t*>(cpu.workspace + cumulative.size_bytes()),
                      logits.size()};
  std::iota(ids.begin(), ids.end(), 0);
  if (args.top_k < args.classes || args.top_p < 1) {
    std::ranges::partial_sort(ids, ids.begin() + args.top_k, {},
                              [&](int32_t id) { return std::pair{-logits[id], id}; });
  }
  double total = 0;
  for (int32_t i = 0; i < args.top_k; ++i) {
    total += std::exp((double{logits[ids[i]]} - *likeliest) / args.temperature);
    cumulative[i] = total;
  }
  const double nucleus = *std::ranges::lower_bound(cumulative, args.top_p * total);
  return ids[std::ranges::upper_bound(cumulative, args.fraction * nucleus) - cumulative.begin()];
}

}  // namespace

int64_t workspace_bytes(const Cpu& /*cpu*/, const Sample& args) {
  return int64_t{sizeof(double)} * args.top_k + int64_t{sizeof(int32_t)} * args.classes;
}

void run(const Cpu& cpu, const Sample& args) { *args.drawn = draw(cpu, args); }

}  // namespace hs::kernels
