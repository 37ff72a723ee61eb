// Sizes at which 32-bit offsets and half-precision sums go wrong.
#include "tests/support/op_test.h"

namespace hs::test {
namespace {

/// Uses the caching allocator, and is skipped on a device with too little memory.
class LargeTest : public DeviceTest {
 protected:
  static void with_room(const std::function<void(const Context&)>& body) {
    try {
      body(fresh_context());
    } catch (const OutOfMemory& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static Tensor last_row(const Tensor& x) { return slice(x.detach(), x.dim(0) - 1, x.dim(0)); }
};

HS_SUITE(Large, LargeTest, kBackends);
HS_SUITE(LargeOnGpu, LargeTest, kGpuOnly);

TEST_P(Large, HalfLossDoesNotOverflow) {
  with_room([](const Context& context) {
    const Tensor logits = Tensor::zeros(context, {20500, 14749}, DType::fp16);
    EXPECT_NEAR(cross_entropy(logits, Tensor::zeros(context, {20500}, DType::int32)).item(), 9.5989,
                1e-4);
  });
}

TEST_P(LargeOnGpu, HalfLossGradientDoesNotUnderflow) {
  with_room([](const Context& context) {
    const Tensor logits = variable(Tensor::zeros(context, {8192, 50257}, DType::fp16));
    backward(GradScaler{context}.scale(
        cross_entropy(logits, Tensor::zeros(context, {8192}, DType::int32))));
    EXPECT_NEAR(last_row(logits.grad()).to_floats().back(), 1.59e-4, 1e-6);
  });
}

TEST_P(LargeOnGpu, NormReachesTheLastRow) {
  with_room([](const Context& context) {
    const Shape shape{4194305, 512};
    const Tensor x = variable(randn(context, shape, 1, DType::fp16));
    const Tensor dy = randn(context, shape, 1, DType::fp16);
    for (const bool centered : {true, false}) {
      const Tensor input = variable(x);
      const Tensor y = centered ? layer_norm(input) : rms_norm(input);
      backward(y, dy);

      ref::Trace::get().clear();
      const ref::Array row = ref::variables(last_row(x).to_floats());
      const ref::Array normalized = ref::norm(row, {}, {}, 512, centered, 1e-5);
      const ref::Array total =
          ref::linear(normalized, ref::variables(last_row(dy).to_floats()), {}, 512);
      const auto gradient = ref::gradient_of(row, ref::Trace::get().derivatives(total[0].id));
      EXPECT_TRUE(close(last_row(y), ref::values_of(normalized), tolerance_of(DType::fp16)));
      EXPECT_TRUE(close(last_row(input.grad()), gradient, tolerance_of(DType::fp16)));
    }
  });
}

// Enough blocks that each takes several turns. The CPU's kernels are held to float64 elsewhere.
TEST_P(LargeOnGpu, ABlockOfManyTilesAgreesWithTheCpu) {
  for (const Precision half : {Precision::fp16, Precision::bf16}) {
    const DType type = dtype_of(half);
    const auto results = [&](Device on, Precision precision) {
      const Context context{on, {.log = nullptr}};
      std::vector<Tensor> x;
      for (const Shape& shape : {Shape{7, 650, 200}, {2824, 200}, {2824}, {384, 2824}, {384}}) {
        const float deviation = shape.size() == 2 ? 1 / std::sqrt(static_cast<float>(shape[1])) : 1;
        x.push_back(variable(cast(randn(context, shape, deviation, type), DType::fp32)));
      }
      const Autocast autocast{context, precision};
      const Tensor qkv = feed_forward(x[0], {x[1], x[2], x[3], x[4]}, Activation::gelu);
      const Tensor y = attention(qkv, {.heads = 2, .causal = true});
      backward(y, randn(context, y.shape(), 1, type));
      return std::vector{y, x[0].grad(), x[1].grad(), x[2].grad(), x[3].grad(), x[4].grad()};
    };
    const std::vector<Tensor> actual = results(device(), half);
    const std::vector<Tensor> expected = results(Device::cpu(), Precision::fp32);
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::vector<float> values = expected[i].to_floats();
      EXPECT_TRUE(close(actual[i], {values.begin(), values.end()}, tolerance_of(type))) << i;
    }
  }
}

TEST_P(LargeOnGpu, AdamReachesTheLastElement) {
  with_room([](const Context& context) {
    Parameters parameters{context, Precision::bf16};
    const Tensor p =
        parameters.add("p", Tensor::full(context, {(int64_t{1} << 31) + 5}, 1, DType::bf16));
    FusedAdam adam{parameters, {.lr = 0.25F, .weight_decay = 0, .clip_norm = 1e9F}};
    backward(sum(p));
    adam.step();
    EXPECT_TRUE(close(slice(p, 0, 1), {0.75}, 1e-6));
    EXPECT_TRUE(close(last_row(p), {0.75}, 1e-6));
    const Autocast autocast{context, Precision::bf16};
    EXPECT_TRUE(
        close(linear(Tensor::full(context, {1}, 1), reshape(last_row(p), {1, 1})), {0.75}, 0));
  });
}

}  // namespace
}  // namespace hs::test
