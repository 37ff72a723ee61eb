// With HALFSTEP_TEST_NEEDS_GPU set, a missing GPU fails the suite, where it would only skip tests.
#include <cstdlib>

#include "tests/support/fixture.h"

namespace hs::test {
namespace {

class NeedsGpu : public testing::Environment {
  void SetUp() override {
    if (!std::getenv("HALFSTEP_TEST_NEEDS_GPU")) return;
    if (const auto reason = why_unavailable(Device::cuda())) {
      FAIL() << "HALFSTEP_TEST_NEEDS_GPU is set, but " << *reason;
    }
  }
};

const auto* const kNeedsGpu = testing::AddGlobalTestEnvironment(new NeedsGpu);

}  // namespace
}  // namespace hs::test
