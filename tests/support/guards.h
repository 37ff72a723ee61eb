#pragma once

#include "halfstep/context.h"

namespace hs::test {

/// Gives each of the context's allocations memory of its own, filled with NaN and with guard bytes
/// on both sides. A guard that has changed when the memory is freed fails the current test.
///
/// HALFSTEP_TEST_NO_GUARDS leaves the guards out, so that a sanitizer sees stray reads as well.
void guard_allocations(const Context& context);

}  // namespace hs::test
