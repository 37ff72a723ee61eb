#include "run/diagnostics/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "src/base/median.h"

namespace hs {

Timing timing_of(std::vector<double> blocks) {
  const auto [fastest, slowest] = std::ranges::minmax(blocks);
  return {median_of(blocks), fastest, slowest, std::move(blocks)};
}

double speedup_in_turns(const Timing& work, const Timing& base) {
  std::vector<double> ratios(work.blocks.size());
  std::ranges::transform(base.blocks, work.blocks, ratios.begin(), std::divides{});
  return median_of(ratios);
}

BlockTimer::BlockTimer(Context context, std::function<void()> work, double seconds)
    : context_(std::move(context)), work_(std::move(work)) {
  const auto fit_calls = [&] {
    calls_ = std::max<int64_t>(1, std::llround(seconds / std::max(time_block(), 1e-8)));
  };
  time_block();  // plans, captures and first touches of memory
  fit_calls();
  if (calls_ > 1) fit_calls();  // also brings a GPU's clocks up
}

double BlockTimer::time_block() const {
  context_.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls_; ++i) work_();
  context_.synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(calls_);
}

Timing time_calls(const Context& context, const std::function<void()>& work, double seconds) {
  constexpr int kBlocks = 7;
  const BlockTimer timer{context, work, seconds / kBlocks};
  std::vector<double> blocks(kBlocks);
  for (double& block : blocks) block = timer.time_block();
  return timing_of(std::move(blocks));
}

}  // namespace hs
