#include "tools/cli/failures.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "halfstep/error.h"
#include "src/base/nearest.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/runtime/backend.h"

namespace hs {
namespace {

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
