// The checks that the other tests rely on must be able to fail.
#include <gtest/gtest-spi.h>

#include "kernels/copy.h"
#include "src/tensor/storage.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Floats = std::vector<float>;

TEST(Tolerance, FailsOnNanAndInfinity) {
  EXPECT_TRUE(close(Floats{1, 2}, {1, 2}, 0));
  EXPECT_FALSE(close(Floats{1, NAN}, {1, 2}, 1e9, 1e9));
  EXPECT_FALSE(close(Floats{1, 2}, {1, NAN}, 1e9, 1e9));
  EXPECT_FALSE(close(Floats{NAN}, {NAN}, 1e9));
  EXPECT_FALSE(close(Floats{INFINITY}, {INFINITY}, 1e9));
}

TEST(Tolerance, FailsOnOneBadElementOrManySmallErrors) {
  Floats actual(10000, 1);
  actual[77] = 1.01F;
  EXPECT_FALSE(close(actual, std::vector<double>(10000, 1), 1e-3));
  std::vector<double> spike(10000, 0);
  spike[0] = 1;
  Floats noisy(10000, 5e-4F);
  noisy[0] = 1;
  EXPECT_FALSE(close(noisy, spike, 1e-3));
  EXPECT_FALSE(close(Floats{1}, {1, 1}, 1));
}

HS_SUITE(Guards, DeviceTest, kBackends);

TEST_P(Guards, CatchAWritePastTheEnd) {
  const auto overrun = [&] {
    const Tensor x = Tensor::zeros(context(), {3});
    launch(context(), kernels::Fill{out(x), 4, 1});
  };
  EXPECT_NONFATAL_FAILURE(overrun(), "wrote past a tensor");
}

TEST_P(Guards, PoisonWhatNothingWrote) {
  EXPECT_TRUE(std::isnan(uninitialized(context(), {1}, DType::fp16).item()));
}

}  // namespace
}  // namespace hs::test
