#pragma once

namespace hs {

/// Turns the signals of a file that is too large, or has shrunk, into errors with a cause.
void report_silent_deaths();

}  // namespace hs
