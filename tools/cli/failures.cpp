#include "tools/cli/failures.h"

#include "halfstep/error.h"
#include "src/distributed/agreement.h"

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

}  // namespace

int reporting_errors(const Ranks& ranks, Console& console, const std::function<int()>& command) {
  try {
    return command();
  } catch (const InputError& error) {
    report(error, error.what(), ranks, console);
    return kBadInput;
  } catch (const std::bad_alloc& error) {
    report(error, "out of host memory; try a smaller model, batch or file", ranks, console);
    return kFailed;
  } catch (const std::exception& error) {
    report(error, error.what(), ranks, console);
    return kFailed;
  }
}

}  // namespace hs
