#include "tests/support/fixture.h"

namespace hs::test {
namespace {

/// One parameter whose gradient the test dictates.
struct Trainee {
  Trainee(const Context& context, const GradScalerOptions& scaling,
          const AdamOptions& options = {.lr = 0.1F})
      : parameters(context, Precision::fp16),
        p(parameters.add("layer.weight", Tensor::full(context, {1, 3}, 1))),
        adam(parameters, options),
        scaler(context, scaling) {}

  void differentiate(float gradient) {
    adam.zero_grad();
    backward(scaler.scale(sum(scale(p, gradient))));
  }

  void step(float gradient) {
    differentiate(gradient);
    scaler.step(adam);
    scaler.update();
  }

  /// Weights, moments and the count of steps.
  std::vector<float> state() const {
    std::vector<float> all{static_cast<float>(adam.steps())};
    for (const Tensor& part : {p, rule_state(adam, 0), rule_state(adam, 1)}) {
      const std::vector<float> values = part.to_floats();
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

  Parameters parameters;
  Tensor p;
  FusedAdam adam;
  GradScaler scaler;
};

HS_SUITE(Scaling, DeviceTest, kBackends);

TEST_P(Scaling, DoublesAfterExactlyTheIntervalAndHalvesOnOverflow) {
  Trainee t{context(), {.growth_interval = 3}};
  EXPECT_EQ(t.scaler.state().scale, 65536);
  std::vector<float> scales;
  for (const float gradient :
       {1.F, 1.F, 1.F, 1.F, 1.F, 1.F, 1.F, 1.F, INFINITY, 1.F, 1.F, 1.F, NAN}) {
    t.step(gradient);
    scales.push_back(t.scaler.state().scale / 65536);
  }
  EXPECT_EQ(scales, (std::vector<float>{1, 1, 2, 2, 2, 4, 4, 4, 2, 2, 2, 4, 2}));
}

TEST_P(Scaling, ARestoredScalerGoesOnWhereTheSavedOneWas) {
  Trainee saved{context(), {.growth_interval = 3}};
  for (const float gradient : {INFINITY, 1.F, 1.F}) saved.step(gradient);
  EXPECT_EQ(saved.scaler.state(), (GradScalerState{32768, 2}));
  Trainee restored{context(), {.growth_interval = 3}};
  restored.scaler.load_state(saved.scaler.state());
  restored.differentiate(1);
  EXPECT_TRUE(close(restored.p.grad(), std::vector(3, 32768.0), 0));
  restored.step(1);
  EXPECT_EQ(restored.scaler.state(), (GradScalerState{65536, 0}));
  EXPECT_TRUE(
      throws([&] { restored.scaler.load_state({.scale = 0}); }, "cannot load a scale of 0"));
}

TEST_P(Scaling, NeverGrowsToInfinity) {
  Trainee t{context(), {.init_scale = 0x1p127F, .growth_interval = 1}};
  t.step(0.25F);
  EXPECT_EQ(t.scaler.state().scale, 0x1p127F);
  EXPECT_EQ(t.adam.steps(), 1);
}

TEST_P(Scaling, ASkippedStepLeavesNoTrace) {
  const AdamOptions options{.lr = 0.1F, .schedule = {.warmup_steps = 5}};
  Trainee skipping{context(), {}, options};
  Trainee clean{context(), {}, options};
  for (const float gradient : {1.F, INFINITY, 1.F}) skipping.step(gradient);
  for (const float gradient : {1.F, 1.F}) clean.step(gradient);
  EXPECT_TRUE(same_bits(skipping.state(), clean.state()));
  EXPECT_EQ(skipping.adam.steps(), 2);
}

TEST_P(Scaling, AdamSeesTheTrueGradientWithOrWithoutUnscale) {
  Trainee unscaled{context(), {}};
  unscaled.differentiate(3);
  EXPECT_TRUE(close(unscaled.p.grad(), std::vector(3, 3 * 65536.0), 0));
  unscaled.scaler.unscale(unscaled.adam);
  EXPECT_TRUE(close(unscaled.p.grad(), {3, 3, 3}, 0));
  EXPECT_TRUE(throws([&] { unscaled.scaler.unscale(unscaled.adam); }, "after another unscale"));
  unscaled.scaler.step(unscaled.adam);
  EXPECT_TRUE(throws([&] { unscaled.scaler.step(unscaled.adam); }, "after another step"));
  unscaled.scaler.update();
  EXPECT_TRUE(throws([&] { unscaled.scaler.update(); }, "update needs a step"));

  Trainee folded{context(), {}};
  folded.step(3);
  EXPECT_TRUE(same_bits(unscaled.state(), folded.state()));
  EXPECT_NEAR(rule_state(folded.adam, 0).to_floats()[0], 0.3, 1e-6);
}

TEST_P(Scaling, ACollapsingScaleEndsInAnErrorThatNamesTheTensor) {
  Trainee t{context(), {}};
  for (int i = 0; i < 16; ++i) t.step(NAN);
  EXPECT_EQ(t.scaler.state().scale, 1);
  t.step(NAN);
  context().synchronize();
  EXPECT_TRUE(throws<Divergence>(
      [&] { t.step(NAN); },
      "step 17: the gradient of layer.weight is not finite, even at the lowest"));
  EXPECT_TRUE(close(t.p, {1, 1, 1}, 0));
}

TEST_P(Scaling, AFixedScaleSkipsButNotForever) {
  Trainee t{context(), GradScalerOptions::fixed(128)};
  for (int i = 0; i < 150; ++i) t.step(i == 50 ? 1 : INFINITY);
  EXPECT_EQ(t.scaler.state().scale, 128);
  t.step(INFINITY);
  EXPECT_TRUE(throws<Divergence>([&] { t.scaler.state(); }, "100 steps in a row"));
}

TEST_P(Scaling, TwoOptimizersSkipSeparatelyAndShareTheScale) {
  Trainee a{context(), {}};
  Trainee b{context(), {}};
  backward(a.scaler.scale(add(sum(a.p), sum(scale(b.p, INFINITY)))));
  a.scaler.step(a.adam);
  a.scaler.step(b.adam);
  a.scaler.update();
  EXPECT_EQ(a.adam.steps(), 1);
  EXPECT_EQ(b.adam.steps(), 0);
  EXPECT_EQ(a.scaler.state().scale, 32768);
}

TEST_P(Scaling, RescuesGradientsThatUnderflowInFp16) {
  const auto weight_after_a_step = [&](float loss_scale) {
    Trainee t{context(),
              GradScalerOptions::fixed(loss_scale),
              {.lr = 0.5F, .eps = 1e-20F, .weight_decay = 0}};
    const Autocast autocast{context(), Precision::fp16};
    backward(t.scaler.scale(scale(sum(linear(floats({1, 1, 1}), t.p)), 1e-9F)));
    t.scaler.step(t.adam);
    return t.p.to_floats()[0];
  };
  EXPECT_EQ(weight_after_a_step(1), 1);
  EXPECT_NEAR(weight_after_a_step(65536), 0.5, 1e-5);
}

}  // namespace
}  // namespace hs::test
