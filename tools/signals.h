#pragma once

namespace hs {

/// From now on the first SIGINT or SIGTERM is only noted, so that a run can save. A second kills.
void catch_stop_signals();

/// The signal that was noted, or 0.
int caught_signal();

}  // namespace hs
