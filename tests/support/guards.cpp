#include "tests/support/guards.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/copy.h"
#include "src/tensor/context_state.h"

namespace hs::test {
namespace {

constexpr uint8_t kPoison = 0xFF;  // NaN in every floating-point type

void check_guard(Backend& backend, const std::byte* start, int64_t size, const char* side) {
  if (size == 0) return;
  std::vector<uint8_t> guard(size);
  backend.download(guard.data(), start, size);
  EXPECT_EQ(std::ranges::count(guard, kPoison), size) << "a kernel wrote " << side << " a tensor";
}

}  // namespace

void guard_allocations(const Context& context) {
  const int64_t guard = std::getenv("HALFSTEP_TEST_NO_GUARDS") ? 0 : Backend::kAlignment;
  ContextState& state = state_of(context);
  state.allocator.override_with([&state, guard](int64_t bytes) -> Memory {
    const int64_t size = std::max<int64_t>(bytes + 2 * guard, 1);
    const Memory whole = state.backend->allocate(size);
    state.executor.launch(kernels::FillBytes{whole.get(), size, kPoison});
    return {whole.get() + guard, [&state, whole, guard, bytes](std::byte* start) {
              check_guard(*state.backend, start - guard, guard, "before");
              check_guard(*state.backend, start + bytes, guard, "past");
            }};
  });
}

}  // namespace hs::test
