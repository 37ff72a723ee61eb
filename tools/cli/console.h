#pragma once

#include <spdlog/logger.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "halfstep/run.h"
#include "run/reports/progress_line.h"

namespace hs {

/// Standard error: logs, with a progress bar on a terminal and progress lines anywhere else.
class Console {
 public:
  Console();

  /// Hides the progress, and what is logged below that level.
  void show_only(spdlog::level::level_enum level);

  void log(LogLevel level, std::string_view message);
  void error(std::string_view message) { print(spdlog::level::err, message); }
  void progress(const TrainProgress& progress);
  Logger logger() {
    return [this](LogLevel level, std::string_view message) { log(level, message); };
  }

 private:
  using Clock = std::chrono::steady_clock;

  void print(spdlog::level::level_enum level, std::string_view message);
  void draw_bar(const TrainProgress& progress, const std::string& figures);

  spdlog::logger logger_;
  bool terminal_;
  bool bar_visible_ = false;
  Clock::time_point shown_;
  int64_t steps_seen_ = 0;
  ProgressLine line_;
};

inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

/// Returns the command's exit code, or prints what it throws and returns the code for that. The
/// command may set `ranks`.
int reporting_errors(const Ranks& ranks, Console& console, const std::function<int()>& command);

/// Prints an error with the nearest of `commands`, and returns true, if the first of `arguments` is
/// neither one of them nor a flag.
bool report_unknown_command(const std::vector<std::string>& arguments,
                            const std::vector<std::string>& commands, Console& console);

/// Turns the signals of a file that is too large, or has shrunk, into errors with a cause.
void report_silent_deaths();

}  // namespace hs
