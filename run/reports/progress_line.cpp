#include "run/reports/progress_line.h"

#include <fmt/format.h>

#include <cmath>

#include "src/base/median.h"

namespace hs {

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

void ProgressLine::add(const TrainProgress& progress) {
  constexpr size_t kRecentSteps = 51;
  latest_ = progress;
  if (progress.metrics.seconds <= 0) return;
  ++timed_steps_;
  seconds_ += progress.metrics.seconds;
  recent_.push_back(progress);
  if (recent_.size() > kRecentSteps) recent_.pop_front();
}

template <class Amount>
double ProgressLine::rate_of(const Amount& amount) const {
  std::vector<double> rates;
  rates.reserve(recent_.size());
  for (const TrainProgress& step : recent_) {
    rates.push_back(static_cast<double>(std::invoke(amount, step)) / step.metrics.seconds);
  }
  return median_of(rates);
}

std::string ProgressLine::text() const {
  const StepMetrics& metrics = latest_.metrics;
  std::string line =
      fmt::format("step {}/{}  loss {:.4f}", metrics.step, latest_.total_steps, metrics.loss);
  if (timed_steps_ > 0) {
    if (latest_.tokens_per_step > 0) {
      line += fmt::format("  {:.0f} tokens/s", rate_of(&TrainProgress::tokens_per_step));
    }
    if (latest_.peak_flops > 0) {
      line += fmt::format("  {:.0f}% of peak",
                          100 * rate_of(&TrainProgress::flops) / latest_.peak_flops);
    }
    const auto steps_left = static_cast<double>(latest_.total_steps - metrics.step);
    line += "  " + clock_time(steps_left * seconds_ / static_cast<double>(timed_steps_)) + " left";
  }
  return metrics.skipped ? line + "  (overflow: skipped)" : line;
}

}  // namespace hs
