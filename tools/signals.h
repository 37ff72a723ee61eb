#pragma once

namespace hs {

/// Turns the signals of a file that is too large, or has shrunk, into errors with a cause.
void report_silent_deaths();

/// From now on the first SIGINT, SIGTERM or SIGHUP is only noted, so that a run can save. A second
/// kills. A closed pipe no longer ends the process.
void catch_stop_signals();

/// The signal that was noted, or 0.
int caught_signal();

}  // namespace hs
