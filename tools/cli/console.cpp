#include "tools/cli/console.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <utility>

#include "src/base/utf8.h"

namespace hs {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kClearLine = "\r\033[K";
constexpr int64_t kLinesPerRun = 20;

bool is_terminal() {
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && !(term && std::string_view{term} == "dumb");
}

int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string figures_of(const TrainProgress& progress, double seconds_per_step) {
  const StepMetrics& metrics = progress.metrics;
  std::string text =
      fmt::format("step {}/{}  loss {:.4f}", metrics.step, progress.total_steps, metrics.loss);
  if (seconds_per_step > 0) {
    text += fmt::format(
        "  {:.0f} tokens/s  {} left",
        static_cast<double>(progress.tokens_per_step) / seconds_per_step,
        clock_time(static_cast<double>(progress.total_steps - metrics.step) * seconds_per_step));
  }
  return metrics.skipped ? text + "  (overflow: skipped)" : text;
}

}  // namespace

Console::Console()
    : logger_("halfstep", std::make_shared<spdlog::sinks::stderr_color_sink_st>()),
      terminal_(is_terminal()) {
  logger_.set_pattern("[%T] %^%l%$: %v");
}

void Console::show_only_errors() {
  logger_.set_level(spdlog::level::err);
  terminal_ = false;
}

void Console::log(LogLevel level, std::string_view message) {
  print(level == LogLevel::warning ? spdlog::level::warn : spdlog::level::info, message);
}

void Console::print(spdlog::level::level_enum level, std::string_view message) {
  if (std::exchange(bar_visible_, false)) std::cerr << kClearLine;
  logger_.log(level, std::string_view{printable(message)});
}

void Console::progress(const TrainProgress& progress) {
  const int64_t step = progress.metrics.step;
  const bool first = steps_seen_++ == 0;
  if (!first) {
    const double weight = 1 / static_cast<double>(std::min<int64_t>(steps_seen_ - 1, 100));
    seconds_per_step_ += weight * (progress.metrics.seconds - seconds_per_step_);
  }
  const bool last = step == progress.total_steps;
  const bool milestone =
      first || step % std::max<int64_t>(1, progress.total_steps / kLinesPerRun) == 0;
  const auto waited = Clock::now() - shown_;
  if (!last && (terminal_ ? waited < 100ms : waited < 30s && !milestone)) return;
  shown_ = Clock::now();
  if (terminal_ && !last) {
    draw_bar(progress, figures_of(progress, seconds_per_step_));
  } else {
    log(LogLevel::info, figures_of(progress, seconds_per_step_));
  }
}

void Console::draw_bar(const TrainProgress& progress, const std::string& figures) {
  const int64_t room = terminal_columns() - 1;  // a full line would wrap
  const int64_t width = std::clamp<int64_t>(room - std::ssize(figures) - 3, 0, 30);
  const int64_t filled = width * progress.metrics.step / progress.total_steps;
  const std::string line = fmt::format("[{:<{}}] {}", std::string(filled, '='), width, figures);
  std::cerr << std::string{kClearLine} + line.substr(0, room) << std::flush;
  bar_visible_ = true;
}

}  // namespace hs
