#include "tools/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>

namespace hs {
namespace {

std::atomic<int> caught{0};

}  // namespace

void report_silent_deaths() {
  std::signal(SIGXFSZ, SIG_IGN);  // the write fails instead
  std::signal(SIGBUS, [](int /*signal*/) {
    constexpr std::string_view kMessage =
        "error: a file that is in use has shrunk, or its disk has failed\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(1);
  });
}

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { caught = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // as by nohup
  std::signal(SIGPIPE, SIG_IGN);
}

int caught_signal() { return caught; }

}  // namespace hs
