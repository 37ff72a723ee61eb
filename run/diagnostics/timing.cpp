#include "run/diagnostics/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "src/base/median.h"

namespace hs {

Timing time_calls(const Context& context, const std::function<void()>& work, double seconds) {
  constexpr int kBlocks = 7;
  const auto seconds_a_call = [&](int64_t calls) {
    context.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) work();
    context.synchronize();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(calls);
  };
  const auto calls_a_block = [&](double each) {
    return std::max<int64_t>(1, std::llround(seconds / kBlocks / std::max(each, 1e-8)));
  };

  seconds_a_call(1);  // plans, captures and first touches of memory
  int64_t calls = calls_a_block(seconds_a_call(1));
  if (calls > 1) calls = calls_a_block(seconds_a_call(calls));  // also brings a GPU's clocks up
  std::vector<double> blocks(kBlocks);
  for (double& block : blocks) block = seconds_a_call(calls);
  return {median_of(blocks), std::ranges::min(blocks), std::ranges::max(blocks)};
}

}  // namespace hs
