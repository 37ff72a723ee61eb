// These have kernels that only a GPU has, or sizes that make its blocks take several pieces each.
#include "tests/support/fp8_test.h"

namespace hs::test::fp8 {
namespace {

class Fp8OnHopperTest : public Fp8Test {
 protected:
  void SetUp() override {
    Fp8Test::SetUp();
    if (!IsSkipped() && !is_hopper()) GTEST_SKIP() << "these kernels need Hopper";
  }

  /// `op` gives its result and then its leaves, on this device and on the CPU.
  void expect_as_on_the_cpu(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& op,
                            double of_result = kTolerance) const {
    const auto outcome = [&](const Context& where) {
      Tensors leaves;
      for (const Tensor& x : inputs) {
        leaves.push_back(variable(Tensor::from_floats(where, x.shape(), x.to_floats())));
      }
      const Autocast autocast{where, kAllInFp8};
      Tensors results{op(leaves)};
      backward(results[0], results[0].detach());
      for (const Tensor& x : leaves) {
        if (x.grad()) results.push_back(x.grad());
      }
      results[0] = reshape(results[0], {1, -1});
      return results;
    };
    const Tensors expected = outcome(Context{Device::cpu(), {.log = nullptr}});
    const Tensors actual = outcome(context());
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      // The two round to bf16 at different places, which moves more values across a tie.
      EXPECT_LT(error_of(actual[i], Matrix{expected[i]}), i == 0 ? of_result : 0.04) << i;
    }
  }
};

HS_SUITE(Fp8OnGpu, Fp8OnHopperTest, kGpuInFp8);

TEST_P(Fp8OnGpu, ManyTiles) {
  check_cast(with_spike(3001, 4112, 1e4F), e4m3);
  for (const Activation activation : {Activation::gelu, Activation::swiglu}) {
    const Layer up = layer(912, is_gated(activation) ? 4128 : 2064);
    const Layer down = layer(2064, 912);
    expect_as_on_the_cpu(
        {leaf({3001, 912}), up.weight, up.bias, down.weight, down.bias},
        [&](const Tensors& x) { return feed_forward(x[0], {x[1], x[2], x[3], x[4]}, activation); });
  }
}

TEST_P(Fp8OnGpu, RopeInsideTheMatmul) {
  const Layer qkv = layer(144, 384);
  expect_as_on_the_cpu({leaf({2, 150, 144}, 0.5F), qkv.weight, qkv.bias}, [](const Tensors& x) {
    return self_attention(x[0], {x[1], x[2]}, {.rope = RopeOptions{}}, {4, true, 0, 1});
  });
  EXPECT_EQ(chosen_for("rope").name, "inside the matmul");
}

TEST_P(Fp8OnGpu, EachRowsLossInChunks) {
  const std::vector<int32_t> targets = random_ids(300, 1001);
  expect_as_on_the_cpu({leaf({300, 144}), leaf({1001, 144}, 0.125F)}, [&](const Tensors& x) {
    return linear_cross_entropy(x[0], Weight{x[1]},
                                Tensor::from_ints(x[0].context(), {300}, targets),
                                {.reduction = Reduction::none, .max_logit_bytes = 500'000});
  });
}

TEST_P(Fp8OnGpu, AdaptersInsideEachEpilogue) {
  const auto weight = [](const Tensors& x, size_t at) {
    return Weight{x[at].detach(), {}, {{x[at + 1], x[at + 2], 0, 0.5F}}};
  };
  const auto add_layer = [&](Tensors& all, int64_t inputs, int64_t outputs) {
    all.insert(all.end(), {layer(inputs, outputs).weight, layer(inputs, 16).weight,
                           layer(16, outputs).weight});
  };
  Tensors mlp{leaf({1000, 528})};
  add_layer(mlp, 528, 9248);
  add_layer(mlp, 4624, 528);
  // The CPU rounds the gates and values to bf16 twice, and the GPU not at all, which moves about
  // one hidden value in thirty across a tie.
  constexpr double kWithHiddenTies = 0.02;
  expect_as_on_the_cpu(
      mlp,
      [&](const Tensors& x) {
        return feed_forward(x[0], weight(x, 1), weight(x, 4), {Activation::swiglu});
      },
      kWithHiddenTies);

  Tensors qkv{leaf({10, 100, 528}), leaf({128}, 0.5F)};
  add_layer(qkv, 528, 36 * 128);
  expect_as_on_the_cpu(qkv, [&](const Tensors& x) {
    return self_attention(x[0], weight(x, 2), {x[1], x[1], 1e-6F, RopeOptions{}}, {24, true, 0, 6});
  });
  EXPECT_EQ(to_string(chosen_for("feed_forward")), "activation inside the FP8 matmuls");
  EXPECT_EQ(to_string(chosen_for("qk_norm")), "inside the matmul");
}

TEST_P(Fp8OnGpu, AdaptersOfALayerWithNoEpilogue) {
  const Layer one = layer(1008, 2000);
  expect_as_on_the_cpu(
      {leaf({8150, 1008}), one.weight, one.bias, layer(1008, 16).weight, layer(16, 2000).weight},
      [](const Tensors& x) {
        return linear(x[0], {x[1].detach(), x[2], {{x[3], x[4], 0, 0.5F}}});
      });
}

TEST_P(Fp8OnGpu, TheLossInsideTheMatmul) {
  std::vector<int32_t> targets = random_ids(1500, 9001);
  targets[7] = kIgnoredTarget;
  expect_as_on_the_cpu({leaf({1500, 144}), leaf({9001, 144}, 0.125F)}, [&](const Tensors& x) {
    return linear_cross_entropy(x[0], x[1], {}, Tensor::from_ints(x[0].context(), {1500}, targets),
                                {.max_logit_bytes = 10 << 20});
  });
  EXPECT_EQ(chosen_for("linear_cross_entropy").name, "inside the FP8 matmul");
}

}  // namespace
}  // namespace hs::test::fp8
