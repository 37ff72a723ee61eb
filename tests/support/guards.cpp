#include "tests/support/guards.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/copy.h"
#include "src/runtime/runtime.h"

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
  Runtime& runtime = runtime_of(context);
  runtime.override_allocator([&runtime, guard](int64_t bytes) -> Memory {
    const int64_t size = std::max<int64_t>(bytes + 2 * guard, 1);
    const Memory whole = runtime.backend().allocate(size);
    runtime.launch(kernels::FillBytes{whole.get(), size, kPoison});
    return {whole.get() + guard, [&runtime, whole, guard, bytes](std::byte* start) {
              check_guard(runtime.backend(), start - guard, guard, "before");
              check_guard(runtime.backend(), start + bytes, guard, "past");
            }};
  });
}

}  // namespace hs::test
