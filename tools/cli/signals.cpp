#include "tools/cli/signals.h"

#include <unistd.h>

#include <csignal>
#include <string_view>

namespace hs {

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
