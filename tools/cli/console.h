#pragma once

#include <spdlog/logger.h>

#include <chrono>

#include "halfstep/run.h"
#include "run/reports/progress_line.h"

namespace hs {

/// Standard error: logs, with a progress bar on a terminal and progress lines anywhere else.
class Console {
 public:
  Console();

  /// For all ranks but the first.
  void show_only_errors();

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

}  // namespace hs
