#pragma once

namespace hs {

/// While any exists, the first SIGINT, SIGTERM or SIGHUP is only noted, so that a run can save. A
/// second kills. A closed pipe does not end the process. Afterwards the program has its own
/// handlers back.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The signal that was noted, or 0.
  static int caught();
};

}  // namespace hs
