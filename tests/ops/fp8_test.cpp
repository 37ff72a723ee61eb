#include "tests/support/fp8_test.h"

#include <gmock/gmock.h>

#include "tests/support/emulation.h"

namespace hs::test::fp8 {
namespace {

using testing::Each;

class Fp8LayerTest : public Fp8Test {
 protected:
  void check_head(int64_t max_logit_bytes);
  void check_mlp(const Tensor& x, int64_t width, Activation activation, const Tensor& dy);
};

const std::vector<TestTarget> kFp8Backends{{Device::cpu(), Precision::fp8},
                                           {Device::cuda(), Precision::fp8}};
HS_SUITE(Fp8Op, Fp8LayerTest, kFp8Backends);

TEST_P(Fp8Op, EachValueBecomesTheNearestInBothLayouts) {
  for (const Fp8Format format : {e4m3, e5m2}) {
    for (const Shape& shape : {Shape{1, 16}, {65, 272}, {1100, 144}, {17, 1040}}) {
      check_cast(random(shape, DType::bf16), format);
    }
  }
}

TEST_P(Fp8Op, ASpikeIsNeverClipped) {
  for (const Fp8Format format : {e4m3, e5m2}) {
    for (const float spike : {1e3F, 1e9F}) {
      std::vector<float> values = random_values(300 * 144);
      values[12345] = spike;
      check_cast(Tensor::from_floats(context(), {300, 144}, values, DType::bf16), format);
    }
    std::vector<float> sparse(300 * 144);
    sparse[777] = 0.5F;
    check_cast(Tensor::from_floats(context(), {300, 144}, sparse, DType::bf16), format);
  }
}

TEST_P(Fp8Op, ScalesStayFiniteAtTheEndsOfTheRange) {
  const Tensor weight = Tensor::full(context(), {16, 16}, 0.0625F);
  for (const float value : {0.0F, 0x1p-123F, 0x1p126F}) {
    const Tensor x = variable(Tensor::full(context(), {3, 16}, value));
    EXPECT_THAT(in_fp8([&] { return linear(x, weight); }).to_floats(),
                Each(testing::FloatNear(value, 0x1p-123F)));
  }
}

TEST_P(Fp8Op, WhatIsNotFiniteShowsInTheResult) {
  const Layer up = layer(16, 32);
  const Layer down = layer(32, 16);
  for (const float value : {INFINITY, NAN}) {
    std::vector<float> values = random_values(300 * 16);
    values.back() = value;
    const Tensor x = Tensor::from_floats(context(), {300, 16}, values);
    EXPECT_TRUE(std::isnan(in_fp8([&] { return linear(x, up.weight); }).to_floats().back()));
    const Tensor y = in_fp8([&] {
      return feed_forward(leaf({300, 16}), {up.weight, {}, down.weight}, Activation::gelu);
    });
    backward(y, cast(x, DType::bf16));
    EXPECT_TRUE(std::isnan(up.weight.grad().to_floats().back()));
  }
}

TEST_P(Fp8Op, LinearRoundsTheFactorsOfAllThreeProducts) {
  check_linear(1, 16, 16);
  check_linear(65, 272, 48);
  EXPECT_EQ(chosen_for("linear 272 -> 48").name, "fp8");
}

TEST_P(Fp8Op, LinearStaysAccurateOverLongSums) {
  check_linear(5000, 16, 32);
  check_linear(9, 8208, 16);
}

TEST_P(Fp8Op, GradientsAddUpAndFrozenInputsGetNone) {
  const Tensor x = random({70, 32}, DType::bf16);
  const Layer one = layer(32, 48);
  const Tensor dy = random({70, 48}, DType::bf16);
  for (int i = 0; i < 2; ++i) backward(in_fp8([&] { return linear(x, one.weight, one.bias); }), dy);
  one.backward(Matrix{x}, Matrix{scale(dy, 2)});
}

ref::Real activated(Activation activation, ref::Real x) {
  if (activation == Activation::swiglu) return ref::swiglu({x, 1}, 1)[0];
  if (activation == Activation::relu) return ref::relu(x);
  return activation == Activation::gelu ? ref::gelu(x) : ref::gelu_tanh(x);
}

void Fp8LayerTest::check_mlp(const Tensor& x, int64_t width, Activation activation,
                             const Tensor& dy) {
  const int parts = is_gated(activation) ? 2 : 1;
  const Layer up = layer(x.dim(1), parts * width);
  const Layer down = layer(width, dy.dim(1));
  const Tensor y = in_fp8(
      [&] { return feed_forward(x, {up.weight, up.bias, down.weight, down.bias}, activation); });
  backward(y, dy);

  Matrix product = up.forward(Matrix{x});
  Matrix hidden{product.rows, width};
  const auto round_apart = [&](Matrix& stored) {
    for (double& value : stored.values) value = has_fp8_epilogues() ? value : with_bits(value, 8);
  };
  round_apart(product);
  Matrix slopes = product;
  const auto f = [&](double at) { return activated(activation, at).value; };
  for (int64_t row = 0; row < hidden.rows; ++row) {
    for (int64_t i = 0; i < width; ++i) {
      const double gate = product(row, i);
      const double value = parts == 2 ? product(row, width + i) : 1;
      hidden(row, i) = f(gate) * value;
      slopes(row, i) = (f(gate + 1e-7) - f(gate - 1e-7)) / 2e-7 * value;
      if (parts == 2) slopes(row, width + i) = f(gate);
    }
  }
  round_apart(hidden);
  EXPECT_LT(error_of(y, down.forward(hidden)), kTolerance);
  Matrix dhidden = down.backward(hidden, Matrix{dy});
  round_apart(dhidden);
  Matrix dproduct = has_fp8_epilogues() ? slopes.rounded(e4m3) : slopes;
  for (int64_t row = 0; row < hidden.rows; ++row) {
    for (int64_t i = 0; i < parts * width; ++i) dproduct(row, i) *= dhidden(row, i % width);
  }
  round_apart(dproduct);
  EXPECT_LT(error_of(x.grad(), up.backward(Matrix{x}, dproduct)), kTolerance);
}

TEST_P(Fp8Op, AnMlpKeepsItsHiddenValuesAndSlopesInFp8) {
  using enum Activation;
  if (!has_fp8_epilogues()) GTEST_SKIP() << "this GPU keeps them in bf16";
  for (const Activation activation : {relu, gelu, gelu_tanh, swiglu, geglu}) {
    SCOPED_TRACE(static_cast<int>(activation));
    check_mlp(leaf({67, 144}), 80, activation, random({67, 16}, DType::bf16));
  }
  check_mlp(leaf({800, 16}), 272, swiglu, random({800, 16}, DType::bf16));
  EXPECT_EQ(chosen_for("feed_forward").name, "activation inside the FP8 matmuls");
}

TEST_P(Fp8Op, ASpikeInsideAnMlpIsNeverClipped) {
  // A GPU's sample does not reach the last rows.
  const Tensor x = variable(cast(with_spike(800, 16, 200), DType::fp32));
  check_mlp(x, 80, Activation::swiglu, random({800, 16}, DType::bf16));
  check_mlp(leaf({800, 16}), 144, Activation::relu, with_spike(800, 16, 1e6F));
}

void Fp8LayerTest::check_head(int64_t max_logit_bytes) {
  constexpr int64_t kRows = 70;
  constexpr int32_t kClasses = 250;
  const Tensor x = leaf({kRows, 32});
  const Layer head = layer(32, kClasses, false);
  std::vector<int32_t> targets = random_ids(kRows, kClasses);
  targets[3] = kIgnoredTarget;
  const Tensor loss = in_fp8([&] {
    return linear_cross_entropy(x, head.weight, {}, Tensor::from_ints(context(), {kRows}, targets),
                                {.reduction = Reduction::sum, .max_logit_bytes = max_logit_bytes});
  });
  backward(loss);

  Matrix dlogits = head.forward(Matrix{x});
  double expected = 0;
  for (int64_t row = 0; row < kRows; ++row) {
    const std::span logits{&dlogits(row, 0), kClasses};
    const int32_t target = targets[row];
    double sum = 0;
    for (double& logit : logits) sum += logit = std::exp(with_bits(logit, 8));
    if (target != kIgnoredTarget) expected -= std::log(logits[target] / sum);
    for (int32_t i = 0; i < kClasses; ++i) {
      logits[i] = target == kIgnoredTarget ? 0 : with_bits(logits[i] / sum - (i == target), 8);
    }
  }
  EXPECT_NEAR(loss.item(), expected, 1e-4 * expected);
  EXPECT_LT(error_of(x.grad(), head.backward(Matrix{x}, dlogits)), kTolerance);
}

TEST_P(Fp8Op, TheHeadRoundsTheFinishedSoftmaxInChunksAndPadded) {
  check_head(1 << 20);
  check_head(16 << 10);
  EXPECT_EQ(chosen_for("head 32 -> 256").name, "fp8");
}

TEST_P(Fp8Op, AdaptersAreNotRoundedWithTheWeight) {
  const Tensor x = leaf({300, 32});
  const Tensor weight = random({48, 32}, DType::bf16);
  const LoraAdapter adapter{leaf({4, 32}), leaf({48, 4})};
  const Tensor dy = random({300, 48}, DType::bf16);
  const Tensor y = in_fp8([&] { return linear(x, {weight, {}, {adapter}}); });
  backward(y, dy);
  const auto plus = [](Matrix sum, const Matrix& more) {
    std::ranges::transform(sum.values, more.values, sum.values.begin(), std::plus{});
    return sum;
  };
  const Matrix update = Matrix{adapter.b}.times(Matrix{adapter.a}.transposed());
  const Matrix frozen = Matrix{weight}.rounded(e4m3);
  EXPECT_LT(error_of(y, plus(Matrix{x}.rounded(e4m3).times(frozen), Matrix{x}.times(update))),
            kTolerance);
  EXPECT_LT(error_of(x.grad(), plus(Matrix{dy}.rounded(e5m2).times(frozen.transposed()),
                                    Matrix{dy}.times(update.transposed()))),
            kTolerance);
  const Matrix thin = Matrix{x}.times(Matrix{adapter.a});
  EXPECT_LT(error_of(adapter.b.grad(), Matrix{dy}.transposed().times(thin.transposed())),
            kTolerance);
}

TEST_P(Fp8Op, AFrozenParameterIsRoundedOnceAndAgainIfItIsOverwritten) {
  Parameters parameters{context(), kAllInFp8};
  const Tensor weight = parameters.add("frozen", random({48, 32}, DType::bf16));
  parameters.add("trained", random({1}));
  parameters.freeze("frozen");
  const FusedAdam adam{parameters, {}};
  const Tensor x = leaf({70, 32});
  const Tensor dy = random({70, 48}, DType::bf16);
  const auto results = [&](const Tensor& values) {
    const Tensor input = variable(x);
    const Tensor y = in_fp8([&] { return linear(input, values); });
    backward(y, dy);
    return concat({cast(y.detach(), DType::fp32), input.grad()}, 1);
  };
  const auto launches_with = [&](const Tensor& values) {
    int launches = 0;
    state_of(context()).executor.observe_launches([&](const auto*) { ++launches; });
    results(values);
    state_of(context()).executor.observe_launches(nullptr);
    return launches;
  };
  Tensor replayed;
  const Graph graph{context(), [&] { replayed = results(weight); }};
  for (int i = 0; i < 2; ++i) {
    const Tensor values = random({48, 32}, DType::bf16);
    weight.copy_from(values);
    if (i == 0) graph.replay();
    EXPECT_TRUE(
        same_bits((i == 0 ? replayed : results(weight)).to_floats(), results(values).to_floats()));
    EXPECT_LT(launches_with(weight), launches_with(values));
  }

  const Tensor before = in_fp8([&] { return linear(x, weight); });
  weight.copy_from(random({48, 32}));
  results(weight);
  EXPECT_TRUE(throws([&] { backward(before, dy); }, "overwritten after the forward pass"));
}

TEST_P(Fp8Op, ALayerThatStaysInBf16SaysWhy) {
  const auto expect_bf16 = [&](const std::function<Tensor()>& op, Amp amp) {
    EXPECT_TRUE(same_bits(in_fp8(op, amp).to_floats(), in_fp8(op, Precision::bf16).to_floats()));
  };
  const Tensor x = leaf({5, 253});
  const Layer awkward = layer(253, 65);
  expect_bf16([&] { return linear(x, awkward.weight); }, kAllInFp8);
  EXPECT_EQ(to_string(chosen_for("linear 253 -> 65")),
            "bf16 (FP8 needs widths that are multiples of 16)");

  const Tensor narrow = leaf({5, 16});
  const Layer small = layer(16, 32);
  expect_bf16([&] { return linear(narrow, small.weight); }, Precision::fp8);
  EXPECT_THAT(chosen_for("linear 16 -> 32").reason, testing::HasSubstr("too small"));

  const Tensor targets = Tensor::from_ints(context(), {5}, random_ids(5, 32));
  expect_bf16([&] { return linear_cross_entropy(narrow, small.weight, {}, targets); },
              {Precision::fp8, OptLevel::O1, {.head = false, .small_layers = true}});
  EXPECT_EQ(to_string(chosen_for("head 16 -> 32")), "bf16 (as configured)");

  const NoGrad no_grad{context()};
  expect_bf16([&] { return linear(narrow, small.weight); }, kAllInFp8);
}

/// Hopper takes the paths of Ada and Blackwell under emulation.
using Fp8AsAdaTest = HopperEmulating<89, Fp8LayerTest>;

HS_SUITE(Fp8AsAda, Fp8AsAdaTest, kGpuInFp8);

TEST_P(Fp8AsAda, EachKindOfLayerMultipliesInCublasLt) {
  check_cast(with_spike(301, 144, 1e4F), e4m3);
  check_linear(67, 144, 80);
  check_mlp(leaf({67, 144}), 80, Activation::swiglu, random({67, 16}, DType::bf16));
  check_head(16 << 10);
  EXPECT_EQ(chosen_for("mlp 144 -> 80 -> 16").name, "fp8");
  EXPECT_EQ(chosen_for("feed_forward").name, "activation between the matmuls");
}

}  // namespace
}  // namespace hs::test::fp8
