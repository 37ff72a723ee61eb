#include <numeric>

#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

/// SGD with a momentum of 0.9, once by assignment and once in place.
UpdateRule own_sgd(bool in_place) {
  return UpdateRule::custom({"own_sgd", {"velocity"}, [in_place](ParameterUpdate& p) {
                               const Tensor velocity =
                                   add(scale(p.state[0], 0.9F),
                                       add(p.gradient, scale(p.weight, p.weight_decay)));
                               const Tensor weight = sub(p.weight, mul(velocity, p.lr));
                               if (in_place) {
                                 p.state[0].copy_from(velocity);
                                 p.weight.copy_from(weight);
                               } else {
                                 p.state[0] = velocity;
                                 p.weight = weight;
                               }
                             }});
}

class RuleTest : public DeviceTest {
 protected:
  /// Steps with warm-up, clipping and a loss scale, of which the third overflows, against
  /// torch.optim.SGD's formula in float64.
  void check_sgd(const UpdateRule& rule, const SgdOptions& sgd) {
    constexpr double kDecay = 0.1;
    Parameters parameters{context(), precision()};
    const Tensor weight = parameters.add("weight", random({67, 131}));
    parameters.add("unused", random({3, 3}));
    const Optimizer optimizer{
        parameters,
        rule,
        {.lr = 0.5F, .weight_decay = kDecay, .clip_norm = 20, .schedule = {.warmup_steps = 4}}};
    TrainStep step{optimizer,
                   [&](const Batch& batch) { return sum(mul(weight, batch.inputs)); },
                   {.scaler = GradScalerOptions{.init_scale = 64}}};
    const Doubles unused = doubles(parameters.at("unused"));

    Doubles expected = doubles(weight);
    Doubles velocity(expected.size());
    for (int taken = 1; taken <= 5; ++taken) {
      if (taken == 3) step({Tensor::full(context(), weight.shape(), INFINITY)});
      const Tensor gradient = random(weight.shape(), dtype());  // which is stored exactly
      step({gradient});
      const Doubles g = doubles(gradient);
      const double clip = 20 / std::sqrt(std::inner_product(g.begin(), g.end(), g.begin(), 0.0));
      for (size_t i = 0; i < g.size(); ++i) {
        const double slope = g[i] * clip + kDecay * expected[i];
        velocity[i] = sgd.momentum * velocity[i] + slope;
        expected[i] -= 0.5 * std::min(taken / 4.0, 1.0) *
                       (sgd.nesterov ? slope + sgd.momentum * velocity[i] : velocity[i]);
      }
    }
    EXPECT_EQ(step.finish().loss_scale, 32);
    EXPECT_EQ(optimizer.steps(), 5);
    EXPECT_TRUE(close(weight, expected, 2e-6));
    EXPECT_EQ(doubles(parameters.at("unused")), unused);
    const Autocast autocast{context(), precision()};  // which reads the shadow
    const Tensor x = random({2, 131});
    EXPECT_TRUE(same_bits(linear(x, weight).to_floats(), linear(x, scale(weight, 1)).to_floats()));
  }
};

HS_SUITE(Rules, RuleTest, both_implementations());

TEST_P(Rules, Sgd) {
  for (const SgdOptions options : {SgdOptions{}, {0.5F, true}, {0}}) {
    check_sgd(UpdateRule::sgd(options), options);
  }
  EXPECT_EQ(chosen_for("sgd").name, fused() ? "fused" : "tensor by tensor");
}

TEST_P(Rules, AUsersOwnGetsAllTheRestAndSurvivesAnOverflow) {
  for (const bool in_place : {false, true}) check_sgd(own_sgd(in_place), {});
}

TEST_P(Rules, AUsersOwnHearsOfTheStepAndTheGroup) {
  Parameters parameters{context(), {precision(), OptLevel::O3}};
  const Tensor a = parameters.add("a", floats({0, 0}));
  const Tensor b = parameters.add("b", floats({0}));
  const auto update = [](ParameterUpdate& p) {
    p.weight = add(p.weight, scale(mul(p.step, p.lr), p.name == "a" ? 1 : -1));
  };
  TrainStep step{Optimizer{parameters,
                           UpdateRule::custom({.name = "count", .update = update}),
                           {.lr = 1, .groups = {{{"b"}, 2}}}},
                 [&](const Batch& /*batch*/) { return sum(add(a, b)); }};
  for (int i = 0; i < 3; ++i) step({});
  EXPECT_EQ(a.to_floats(), (std::vector<float>{6, 6}));
  EXPECT_EQ(b.item(), -12);
}

TEST_P(Rules, GroupsHaveRulesOfTheirOwnUnderOneNorm) {
  Parameters parameters{context(), precision()};
  const Tensor a = parameters.add("a", floats({1}));
  const Tensor b = parameters.add("b", floats({1}));
  const Tensor c = parameters.add("c", floats({1}));
  const AdamOptions options{
      .lr = 0.1F, .clip_norm = 6.5F, .groups = {{.prefixes = {"b"}, .rule = UpdateRule::sgd()}}};
  TrainStep step{
      FusedAdam{parameters, options},
      [&](const Batch& /*batch*/) { return sum(add(add(scale(a, 3), scale(b, 4)), scale(c, 12))); },
      {.scaler = GradScalerOptions::fixed(1)}};
  step({});
  EXPECT_FLOAT_EQ(step.finish().grad_norm, 13);
  EXPECT_TRUE(close(concat({a, b, c}), {0.9, 0.8, 0.9}, 1e-6));
}

HS_SUITE(RuleState, DeviceTest, kBackends);

TEST_P(RuleState, ResumesToTheSameBitsAndOnlyUnderItsOwnRule) {
  const ScratchFolder folder;
  const auto path = folder.path() / "state.safetensors";
  for (const UpdateRule& rule : {UpdateRule::sgd(), own_sgd(false)}) {
    Parameters parameters{context()};
    const Tensor weight = parameters.add("weight", random({9}));
    const auto loss = [&](const Batch& /*batch*/) { return sum(hs::cos(weight)); };
    TrainStep step{Optimizer{parameters, rule, {.lr = 0.1F}}, loss};
    step({});
    step.save_state(path);
    const Tensor saved = scale(weight.detach(), 1);
    step({});
    const std::vector<float> expected = weight.to_floats();

    weight.copy_from(saved);
    TrainStep resumed{Optimizer{parameters, rule, {.lr = 0.1F}}, loss};
    resumed.load_state(path);
    resumed({});
    EXPECT_TRUE(same_bits(weight.to_floats(), expected));
    EXPECT_TRUE(throws([&] { TrainStep(FusedAdam{parameters}, loss).load_state(path); },
                       "sgd, but the update rule is adam"));
  }
}

TEST_P(RuleState, MisuseIsAnError) {
  Parameters parameters{context()};
  const Tensor weight = parameters.add("weight", random({9}));
  const auto flatten = [](ParameterUpdate& p) { p.weight = sum(p.weight); };
  EXPECT_TRUE(throws([] { UpdateRule::sgd({1}); }, "momentum is 1"));
  EXPECT_TRUE(throws([] { UpdateRule::sgd({0, true}); }, "nesterov needs a momentum"));
  EXPECT_TRUE(throws([] { UpdateRule::custom({"x"}); }, "needs an update function"));
  EXPECT_TRUE(throws([&] { UpdateRule::custom({"", {}, flatten}); }, "the name is \"\""));
  EXPECT_TRUE(throws([&] { UpdateRule::custom({"x", {"m", "m"}, flatten}); }, "a name of its own"));
  EXPECT_TRUE(throws([&] { Optimizer(parameters, own_sgd(false), {.parallel = {true}}); },
                     "not marked as elementwise"));
  backward(sum(weight));
  EXPECT_TRUE(throws([&] { Optimizer(parameters, UpdateRule::custom({"x", {}, flatten})).step(); },
                     "must give weight the shape [9]"));
}

}  // namespace
}  // namespace hs::test
