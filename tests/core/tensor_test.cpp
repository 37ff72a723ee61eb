#include "tests/support/fixture.h"

namespace hs::test {
namespace {

HS_SUITE(Tensors, DeviceTest, kBackends);

TEST_P(Tensors, ValuesSurviveTheRoundTrip) {
  const std::vector<float> values = random_values(1500007);  // more than a GPU stages at once
  EXPECT_EQ(floats(values).to_floats(), values);
  const std::vector<int32_t> ints{0, -100, INT32_MAX, INT32_MIN};
  const Tensor copy = Tensor::zeros(context(), {2, 2}, DType::int32);
  copy.copy_from(Tensor::from_ints(context(), {2, 2}, ints));
  EXPECT_EQ(copy.to_ints(), ints);
}

TEST_P(Tensors, HalvesRoundToNearestEvenAndHaveTheirOwnRange) {
  // Nine values each, so that both the vector path and the tail convert them.
  const auto rounded = [&](float value, DType type) {
    return floats(std::vector(9, value), type).to_floats();
  };
  const auto all = [](float value) { return std::vector(9, value); };
  EXPECT_EQ(rounded(2049, DType::fp16), all(2048));
  EXPECT_EQ(rounded(2051, DType::fp16), all(2052));
  EXPECT_EQ(rounded(65520, DType::fp16), all(INFINITY));
  EXPECT_EQ(rounded(0x1p-24F, DType::fp16), all(0x1p-24F));
  EXPECT_EQ(rounded(1e-8F, DType::fp16), all(0));
  EXPECT_EQ(rounded(257, DType::bf16), all(256));
  EXPECT_EQ(rounded(259, DType::bf16), all(260));
  EXPECT_EQ(rounded(0x1p100F, DType::bf16), all(0x1p100F));
  EXPECT_TRUE(std::isnan(rounded(NAN, DType::bf16)[0]));
}

TEST_P(Tensors, ViewsShareTheirElements) {
  const Tensor x = floats({1, 2, 3, 4});
  slice(reshape(x, {2, 2}), 1, 2).copy_from(Tensor::full(context(), {1, 2}, 9));
  EXPECT_TRUE(close(x, {1, 2, 9, 9}, 0));
  slice(x, 1, 4).copy_from(slice(x, 0, 3));
  EXPECT_TRUE(close(x, {1, 1, 2, 9}, 0));
}

TEST_P(Tensors, OutliveTheHandleOfTheirContext) {
  const Tensor x = Tensor::full(fresh_context(), {2}, 3);
  EXPECT_EQ(sum(x).item(), 6);
}

TEST_P(Tensors, MisuseIsAnError) {
  EXPECT_TRUE(
      throws([&] { Tensor::from_floats(context(), {3}, {1, 2}); }, "takes 3 values, but got 2"));
  EXPECT_TRUE(throws([&] { floats({1, 2}).item(); }, "item: needs one element"));
  EXPECT_TRUE(throws([&] { floats({1, 2}).copy_from(floats({1})); },
                     "copy_from: the source has shape [1]"));
  EXPECT_TRUE(throws([] { Tensor{}.shape(); }, "holds no tensor"));
}

TEST(Contexts, AMissingGpuIsAnErrorWithItsCause) {
  EXPECT_TRUE(throws([] { Context{Device::cuda(999)}; }, "cannot use cuda:999: "));
}

}  // namespace
}  // namespace hs::test
