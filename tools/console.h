#pragma once

#include <spdlog/logger.h>

#include <chrono>

#include "src/train/run.h"

namespace hs {

/// Standard error: logs, with a progress bar on a terminal and progress lines anywhere else.
class Console final : public RunObserver {
 public:
  Console();

  /// For all ranks but the first.
  void show_only_errors();

  void log(LogLevel level, std::string_view message) override;
  void error(std::string_view message) { print(spdlog::level::err, message); }
  void progress(const Progress& progress) override;
  bool should_stop() override;

 private:
  using Clock = std::chrono::steady_clock;

  void print(spdlog::level::level_enum level, std::string_view message);
  void draw_bar(const Progress& progress, const std::string& figures);

  spdlog::logger logger_;
  bool terminal_;
  bool bar_visible_ = false;
  Clock::time_point shown_;
  int64_t steps_seen_ = 0;
  double seconds_per_step_ = 0;  // a moving average
};

}  // namespace hs
