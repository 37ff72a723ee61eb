#include <numbers>

#include "src/tensor/storage.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

/// Adam for one tensor, as the papers give it.
struct ReferenceAdam {
  void step(const AdamOptions& o, double lr, double decay, const std::vector<double>& gradient) {
    ++steps;
    first.resize(weights.size());
    second.resize(weights.size());
    const double beta1 = o.betas[0];
    const double beta2 = o.betas[1];
    for (size_t i = 0; i < weights.size(); ++i) {
      const double g = gradient[i] + (o.mode == AdamMode::l2 ? decay * weights[i] : 0);
      first[i] = beta1 * first[i] + (1 - beta1) * g;
      second[i] = beta2 * second[i] + (1 - beta2) * g * g;
      const double m = first[i] / (o.bias_correction ? 1 - std::pow(beta1, steps) : 1);
      const double v = second[i] / (o.bias_correction ? 1 - std::pow(beta2, steps) : 1);
      weights[i] -=
          lr * (m / (std::sqrt(v) + o.eps) + (o.mode == AdamMode::adamw ? decay * weights[i] : 0));
    }
  }

  std::vector<double> weights;
  std::vector<double> first;
  std::vector<double> second;
  int steps = 0;
};

class AdamTest : public DeviceTest {
 protected:
  struct Expectation {
    std::array<double, 3> decays;
    std::array<double, 3> lr_scales{1, 1, 1};
    std::function<double(int)> lr = [](int) { return 0.05; };
  };

  /// Ten steps on a matrix of several chunks, a vector, and a matrix that only odd steps reach.
  void check(const AdamOptions& options, const Expectation& expected) {
    Parameters parameters{context(), precision()};
    const std::array tensors{parameters.add("body.weight", random({67, 131})),
                             parameters.add("body.bias", random({3})),
                             parameters.add("head.weight", random({5, 7}))};
    std::array<ReferenceAdam, 3> references;
    for (size_t i = 0; i < 3; ++i) references[i].weights = doubles(tensors[i]);
    FusedAdam adam{parameters, options};
    for (int step = 0; step < 10; ++step) {
      adam.zero_grad();
      const auto gradients =
          give_gradients({tensors.begin(), tensors.begin() + 2 + step % 2}, options.clip_norm);
      adam.step();
      for (size_t i = 0; i < gradients.size(); ++i) {
        references[i].step(options, expected.lr(step) * expected.lr_scales[i], expected.decays[i],
                           gradients[i]);
      }
    }
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(close(tensors[i], references[i].weights, 2e-6)) << i;
      if (!is_half(dtype())) continue;
      EXPECT_TRUE(
          same_bits(shadow_of(tensors[i]).to_floats(), cast(tensors[i], dtype()).to_floats()));
    }
  }

 private:
  static std::vector<double> doubles(const Tensor& x) {
    const std::vector<float> values = x.to_floats();
    return {values.begin(), values.end()};
  }

  /// Returns them clipped.
  std::vector<std::vector<double>> give_gradients(const std::vector<Tensor>& tensors,
                                                  double clip_norm) {
    std::vector<std::vector<double>> gradients;
    double squares = 0;
    for (const Tensor& tensor : tensors) {
      const Tensor gradient = random(tensor.shape());
      backward(tensor, gradient);
      for (const double g : gradients.emplace_back(doubles(gradient))) squares += g * g;
    }
    const double factor = clip_norm > 0 ? std::min(1.0, clip_norm / std::sqrt(squares)) : 1;
    for (auto& gradient : gradients) {
      for (double& g : gradient) g *= factor;
    }
    return gradients;
  }
};

HS_SUITE(Adam, AdamTest, both_implementations());

TEST_P(Adam, DecoupledDecayOnMatrices) {
  check({.lr = 0.05F, .weight_decay = 0.1F}, {{0.1, 0, 0.1}});
}

TEST_P(Adam, L2OnEverything) {
  check({.lr = 0.05F,
         .eps = 0.01F,
         .weight_decay = 0.1F,
         .decay = DecayOn::all,
         .mode = AdamMode::l2},
        {{0.1, 0.1, 0.1}});
}

TEST_P(Adam, WithoutBiasCorrection) {
  check({.lr = 0.05F, .betas = {0.8F, 0.9F}, .weight_decay = 0, .bias_correction = false}, {});
}

TEST_P(Adam, ClipsByTheGlobalNorm) {
  // A large eps makes the update depend on the gradient's size.
  for (const float limit : {10.F, 1000.F})
    check({.lr = 0.05F, .eps = 1, .weight_decay = 0, .clip_norm = limit}, {});
}

TEST_P(Adam, TheFirstGroupThatSelectsATensorHasIt) {
  check({.lr = 0.05F, .weight_decay = 0.1F, .groups = {{{"body.bias"}, 2, 0.5F}, {{"body"}, 0.5F}}},
        {{0.1, 0.5, 0.1}, {0.5, 2, 1}});
}

TEST_P(Adam, WarmsUpThenDecays) {
  for (const auto kind :
       {Schedule::Kind::constant, Schedule::Kind::linear, Schedule::Kind::cosine}) {
    const auto lr = [kind](int step) {
      if (step < 3) return 0.05 * (step + 1) / 3;
      const double done = std::min(1.0, (step - 3) / 5.0);
      if (kind == Schedule::Kind::linear) return 0.05 - 0.04 * done;
      return kind == Schedule::Kind::cosine ? 0.03 + 0.02 * std::cos(std::numbers::pi * done)
                                            : 0.05;
    };
    check({.lr = 0.05F, .weight_decay = 0, .schedule = {kind, 3, 8, 0.01F}}, {.lr = lr});
  }
}

TEST_P(Adam, WsdStaysUntilItsLastSteps) {
  // The decay that is asked for, and what it comes to after a warm-up of 3 in 8 steps.
  for (const auto& [asked, length] : {std::pair{0, 2}, {4, 4}, {100, 5}}) {
    const auto lr = [length = length](int step) {
      if (step < 3) return 0.05 * (step + 1) / 3;
      return 0.01 + 0.04 * std::clamp((8.0 - step) / length, 0.0, 1.0);
    };
    check({.lr = 0.05F, .weight_decay = 0, .schedule = {Schedule::Kind::wsd, 3, 8, 0.01F, asked}},
          {.lr = lr});
  }
}

HS_SUITE(AdamValues, DeviceTest, kBackends);

TEST_P(AdamValues, AnEmptyParameterMayStandAnywhere) {
  for (const bool empty_first : {true, false}) {
    Parameters parameters{context()};
    const Tensor a = parameters.add("a", empty_first ? floats({}) : floats({1}));
    const Tensor b = parameters.add("b", empty_first ? floats({1}) : floats({}));
    FusedAdam adam{parameters, {.lr = 0.1F, .weight_decay = 0}};
    backward(add(sum(a), sum(b)));
    adam.step();
    EXPECT_TRUE(close(empty_first ? b : a, {0.9}, 1e-6));
  }
}

TEST_P(AdamValues, MastersKeepUpdatesTooSmallForTheShadow) {
  HS_NEEDS(Precision::bf16);
  Parameters parameters{context(), Precision::bf16};
  const Tensor p = parameters.add("p", floats({1}));
  FusedAdam adam{parameters, {.lr = 1e-4F, .weight_decay = 0}};
  for (int i = 0; i < 100; ++i) {
    adam.zero_grad();
    backward(p);
    adam.step();
  }
  EXPECT_NEAR(p.item(), 0.99, 1e-5);
  EXPECT_EQ(shadow_of(p).item(), 0.98828125);
}

TEST_P(AdamValues, FrozenAndUnreachedParametersStayAsTheyAre) {
  Parameters parameters{context()};
  const Tensor frozen = parameters.add("frozen.weight", floats({1}));
  const Tensor once = parameters.add("once", floats({1}));
  const Tensor always = parameters.add("always", floats({1}));
  parameters.freeze("frozen");
  FusedAdam adam{parameters, {.lr = 0.1F, .weight_decay = 0.5F, .decay = DecayOn::all}};
  backward(add(frozen, add(once, always)));
  adam.step();
  const float after_one_step = once.item();
  adam.zero_grad();
  backward(add(frozen, always));
  adam.step();
  EXPECT_EQ(frozen.item(), 1);
  EXPECT_FALSE(frozen.grad() || once.grad());
  EXPECT_EQ(once.item(), after_one_step);
  EXPECT_LT(always.item(), after_one_step);
}

TEST(Freezing, AnUnfrozenParameterTakesItsFirstStep) {
  const Context context{Device::cpu()};
  Parameters parameters{context};
  const Tensor late = parameters.add("late", Tensor::full(context, {}, 1));
  const Tensor always = parameters.add("always", Tensor::full(context, {}, 1));
  TrainStep step{FusedAdam{parameters, {.lr = 0.25F}},
                 [&](const Batch&) { return add(late, always); }};
  parameters.freeze("late");
  step({});
  EXPECT_EQ(late.item(), 1);
  parameters.unfreeze("late");
  step({});
  EXPECT_TRUE(close(late, {0.75}, 1e-6));
  EXPECT_TRUE(close(always, {0.5}, 1e-6));
}

TEST_P(AdamValues, GradientsFromBeforeTheOptimizerAreKept) {
  Parameters parameters{context()};
  const Tensor p = parameters.add("p", floats({1, 1}));
  backward(p, floats({1, -1}));
  FusedAdam{parameters, {.lr = 0.5F}}.step();
  EXPECT_TRUE(close(p, {0.5, 1.5}, 1e-6));
}

TEST_P(AdamValues, MisuseIsAnError) {
  Parameters parameters{context()};
  parameters.add("head.weight", floats({1}));
  EXPECT_TRUE(
      throws([&] { parameters.add("head.weight", floats({1})); }, "already one named head.weight"));
  EXPECT_TRUE(throws([&] { parameters.freeze("hea"); }, "none is named hea"));
  EXPECT_TRUE(throws([&] { FusedAdam(parameters, {.lr = -1}); }, "Optimizer: lr is -1"));
  EXPECT_TRUE(throws([&] { FusedAdam(parameters, {.betas = {0.9F, 1}}); }, "a beta is 1"));
  EXPECT_TRUE(throws([&] { FusedAdam(parameters, {.schedule = {Schedule::Kind::cosine}}); },
                     "needs total_steps"));
  const FusedAdam adam{parameters};
  EXPECT_TRUE(throws([&] { parameters.add("late", floats({1})); }, "once an optimizer exists"));
}

}  // namespace
}  // namespace hs::test
