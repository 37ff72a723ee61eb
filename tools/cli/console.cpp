#include "tools/cli/console.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <system_error>
#include <utility>

#include "halfstep/error.h"
#include "src/base/nearest.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/runtime/backend.h"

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

/// An error that all ranks have is printed once, before any exits and the launcher ends the rest.
void report(const std::exception& error, const std::string& message, const Ranks& ranks,
            Console& console) {
  if (!is_collective(ranks, error)) {
    console.error("rank " + std::to_string(ranks.rank()) + ": " + message);
    return;
  }
  if (ranks.rank() == 0) console.error(message);
  run_collectively(ranks, [] {});
}

/// The system's words for a mapping that failed do not tell that a limit is the cause.
std::string message_of(const std::exception& error) {
  const std::string message = error.what();
  return message.ends_with(std::generic_category().message(ENOMEM)) ? message + ulimit_note()
                                                                    : message;
}

}  // namespace

Console::Console()
    : logger_("halfstep", std::make_shared<spdlog::sinks::stderr_color_sink_st>()),
      terminal_(is_terminal()) {
  logger_.set_pattern("[%T] %^%l%$: %v");
}

void Console::show_only(spdlog::level::level_enum level) {
  logger_.set_level(level);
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
  line_.add(progress);
  const bool last = step == progress.total_steps;
  const bool milestone =
      first || step % std::max<int64_t>(1, progress.total_steps / kLinesPerRun) == 0;
  const auto waited = Clock::now() - shown_;
  if (!last && (terminal_ ? waited < 100ms : waited < 30s && !milestone)) return;
  shown_ = Clock::now();
  if (terminal_ && !last) {
    draw_bar(progress, line_.text());
  } else {
    log(LogLevel::info, line_.text());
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

int reporting_errors(const Ranks& ranks, Console& console, const std::function<int()>& command) {
  try {
    return command();
  } catch (const InputError& error) {
    report(error, message_of(error), ranks, console);
    return kBadInput;
  } catch (const std::bad_alloc& error) {
    report(error, "out of host memory; try a smaller model, batch or file" + ulimit_note(), ranks,
           console);
    return kFailed;
  } catch (const std::exception& error) {
    report(error, message_of(error), ranks, console);
    return kFailed;
  }
}

bool report_unknown_command(const std::vector<std::string>& arguments,
                            const std::vector<std::string>& commands, Console& console) {
  if (arguments.empty() || arguments[0].starts_with('-')) return false;
  if (std::ranges::find(commands, arguments[0]) != commands.end()) return false;
  const std::string typed = shortened(arguments[0]);
  console.error("there is no command " + typed + "; the nearest is " + nearest(typed, commands) +
                ", and halfstep --help lists them all");
  return true;
}

void report_silent_deaths() {
  std::signal(SIGXFSZ, SIG_IGN);  // the write fails instead
  std::signal(SIGBUS, [](int /*signal*/) {
    constexpr std::string_view kMessage =
        "error: a file that is in use has shrunk, or its disk has failed\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(1);
  });
}

}  // namespace hs
