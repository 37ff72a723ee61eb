#include <numeric>

#include "src/tensor/context_state.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

/// Five steps in bf16 each stretch an earlier one's rounding, most where a singular value is small.
constexpr double kNewtonSchulzTolerance = 0x1p-4;

double norm_of(const Doubles& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

/// x x' y, for two matrices of one shape.
Doubles gram_times(const Doubles& x, const Doubles& y, size_t columns) {
  Doubles result(x.size());
  for (size_t i = 0; i < x.size(); i += columns) {
    for (size_t j = 0; j < x.size(); j += columns) {
      const double gram = std::inner_product(&x[i], &x[i] + columns, &x[j], 0.0);
      for (size_t k = 0; k < columns; ++k) result[i + k] += gram * y[j + k];
    }
  }
  return result;
}

/// What Muon subtracts from a matrix at a rate of 1, in float64.
Doubles muon_step(Doubles x, size_t columns) {
  const double norm = norm_of(x);
  for (double& value : x) value /= norm;
  for (int step = 0; step < 5; ++step) {
    const Doubles cubic = gram_times(x, x, columns);
    const Doubles quintic = gram_times(x, cubic, columns);
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = 3.4445 * x[i] - 4.7750 * cubic[i] + 2.0315 * quintic[i];
    }
  }
  for (double& value : x) value *= 0.2 * std::sqrt(std::max(x.size() / columns, columns));
  return x;
}

Doubles negated(Doubles x) {
  for (double& value : x) value = -value;
  return x;
}

class MuonTest : public DeviceTest {
 protected:
  /// Steps with decay, clipping and a loss scale, with an overflow before the third.
  void check_steps(const MuonOptions& options) {
    constexpr double kRate = 0.5;
    constexpr double kDecay = 0.4;
    Parameters parameters{context(), precision()};
    const Tensor weight = parameters.add("weight", random({11, 29}));
    const Tensor unused = parameters.add("unused", random({11, 29}));
    const Optimizer optimizer{parameters,
                              UpdateRule::muon(options),
                              {.lr = kRate, .weight_decay = kDecay, .clip_norm = 2}};
    TrainStep step{optimizer,
                   [&](const Batch& batch) { return sum(mul(weight, batch.inputs)); },
                   {.scaler = GradScalerOptions{.init_scale = 64}}};
    const Doubles unused_before = doubles(unused);

    Doubles momentum(weight.size());
    for (int taken = 1; taken <= 4; ++taken) {
      const Doubles before = doubles(weight);
      if (taken == 3) step({Tensor::full(context(), weight.shape(), INFINITY)});
      // In the type of its storage, so that none of it is rounded away.
      const Tensor gradient = scale(random(weight.shape(), dtype()), static_cast<float>(taken));
      step({gradient});

      Doubles direction = doubles(gradient);
      const double clip = 2 / norm_of(direction);
      const double beta = options.momentum;
      std::vector<float> moved = weight.to_floats();
      for (size_t i = 0; i < direction.size(); ++i) {
        const double fresh = (1 - beta) * direction[i] * clip;
        momentum[i] = beta * momentum[i] + fresh;
        direction[i] = options.nesterov ? beta * momentum[i] + fresh : momentum[i];
        moved[i] = static_cast<float>((before[i] * (1 - kRate * kDecay) - moved[i]) / kRate);
      }
      EXPECT_TRUE(close(rule_state(optimizer, 0), momentum, 1e-6));
      EXPECT_TRUE(close(moved, muon_step(direction, 29), kNewtonSchulzTolerance));
    }
    EXPECT_EQ(optimizer.steps(), 4);
    EXPECT_EQ(doubles(unused), unused_before);
    const Autocast autocast{context(), precision()};  // which reads the shadow
    const Tensor x = random({2, 29});
    EXPECT_TRUE(same_bits(linear(x, weight).to_floats(), linear(x, scale(weight, 1)).to_floats()));
  }

  /// One eager step at a rate of 1, with these gradients in the order of the parameters.
  static void step_with(const Parameters& parameters, const std::vector<Tensor>& gradients) {
    Optimizer optimizer{parameters, UpdateRule::muon(), {.lr = 1}};
    for (size_t i = 0; i < gradients.size(); ++i) {
      backward(sum(mul(parameters.all()[i].tensor, gradients[i])));
    }
    optimizer.step();
  }

  Tensor zeros(const Shape& shape) const { return Tensor::zeros(context(), shape); }
};

HS_SUITE(Muon, MuonTest, both_implementations());

TEST_P(Muon, FollowsFloat64AndSurvivesAnOverflow) {
  check_steps({});
  check_steps({.momentum = 0.5F, .nesterov = false});
  EXPECT_EQ(chosen_for("muon").name, fused() ? "fused" : "tensor by tensor");
}

TEST_P(Muon, UpdatesThePartsOfAFusedWeightApart) {
  for (const int64_t columns : {5, 40}) {  // with 5, the parts start at odd addresses
    Parameters parameters{context(), {precision(), OptLevel::O3}};
    const std::vector<int64_t> rows{columns == 5 ? 63 : 64, 16, 16};
    const Tensor qkv = parameters.add("qkv", zeros({rows[0] + 32, columns}));
    parameters.split_rows("qkv", rows);
    const std::vector parts{random({rows[0], columns}), scale(random({16, columns}), 1e3F),
                            scale(random({16, columns}), 1e-3F)};
    step_with(parameters, {concat(parts)});
    const std::vector<Tensor> updated = split(qkv.detach(), rows, 0);
    for (size_t i = 0; i < parts.size(); ++i) {
      EXPECT_TRUE(close(updated[i], negated(muon_step(doubles(parts[i]), columns)),
                        kNewtonSchulzTolerance));
    }
  }
}

HS_SUITE(MuonRule, MuonTest, kBackends);

TEST_P(MuonRule, TakesMatricesOfAnyShapeAndLeavesTheRestToAdam) {
  Parameters parameters{context()};
  const std::vector<Shape> shapes{{1, 1}, {3, 1},    {1, 46}, {0, 4}, {4, 4099}, {4, 4099},
                                  {7},    {2, 3, 4}, {9, 8},  {0},    {6, 6}};
  std::vector<Tensor> gradients;
  for (const Shape& shape : shapes) {
    parameters.add("p" + std::to_string(gradients.size()), zeros(shape));
    gradients.push_back(random(shape));
  }
  parameters.mark_as_table("p8");
  gradients.back() = zeros({6, 6});
  step_with(parameters, gradients);

  for (size_t i = 0; i < 10; ++i) {
    Doubles expected = doubles(gradients[i]);
    const bool is_adams = i >= 6 || expected.empty();
    if (!is_adams) expected = muon_step(expected, shapes[i][1]);
    for (double& value : expected) value = is_adams ? std::copysign(1, -value) : -value;
    EXPECT_TRUE(
        close(parameters.all()[i].tensor, expected, is_adams ? 1e-5 : kNewtonSchulzTolerance))
        << i;
  }
  EXPECT_EQ(doubles(parameters.at("p10")), Doubles(36));
}

TEST_P(MuonRule, BatchesATransformersMatricesByShape) {
  Parameters parameters{context()};
  const TinyTransformer model{parameters,
                              {.vocab_size = 19,
                               .dim = 16,
                               .layers = 3,
                               .heads = 4,
                               .kv_heads = 1,
                               .mlp_dim = 24,
                               .activation = Activation::swiglu}};
  Optimizer optimizer{parameters, UpdateRule::muon()};
  const Tensor ids = Tensor::from_ints(context(), {1, 8}, random_ids(8, 19));
  backward(model.loss({ids, ids}));
  int products = 0;
  Executor& executor = state_of(context()).executor;
  const double flops_before = executor.flops();
  executor.observe_launches(
      [&](const kernels::Description* launch) { products += launch && launch->flops > 0 ? 1 : 0; });
  optimizer.step();
  executor.observe_launches(nullptr);

  // Q and the projection; K and V; gate and value; down. No table is among them.
  EXPECT_EQ(products, 4 * 5 * 3);
  const auto flops = [](double side, double length) {
    return side * side * (4 * length + 2 * side);
  };
  EXPECT_EQ(executor.flops() - flops_before,
            3 * 5 * (2 * flops(16, 16) + 2 * flops(4, 16) + 3 * flops(16, 24)));
}

TEST_P(MuonRule, TakesMoreMatricesThanOneStackHolds) {
  constexpr int64_t kCount = 4099;
  Parameters parameters{context()};
  const Tensor weight = parameters.add("weight", zeros({kCount, 1}));
  parameters.split_rows("weight", std::vector<int64_t>(kCount, 1));
  const Tensor gradient = random(weight.shape());
  step_with(parameters, {gradient});
  Doubles expected = doubles(gradient);
  const double size = muon_step({1}, 1)[0];
  for (double& value : expected) value = std::copysign(size, -value);
  EXPECT_TRUE(close(weight, expected, kNewtonSchulzTolerance));
}

TEST_P(MuonRule, MisuseIsAnError) {
  Parameters parameters{context()};
  parameters.add("weight", zeros({6, 4}));
  parameters.add("bias", zeros({6}));
  EXPECT_TRUE(throws([] { UpdateRule::muon({1}); }, "Muon: momentum is 1"));
  EXPECT_TRUE(throws([&] { parameters.mark_as_table("head"); }, "none is named head"));
  EXPECT_TRUE(throws([&] { parameters.split_rows("weight", {4, 4}); }, "matrices of [4, 4] rows"));
  EXPECT_TRUE(throws([&] { parameters.split_rows("weight", {7, -1}); }, "cannot be split"));
  EXPECT_TRUE(throws([&] { parameters.split_rows("bias", {3, 3}); }, "bias has shape [6]"));
  const Optimizer optimizer{parameters, UpdateRule::muon()};
  EXPECT_TRUE(throws([&] { parameters.split_rows("weight", {3, 3}); }, "once an optimizer exists"));
}

HS_SUITE(MuonOnGpu, MuonTest, kGpuOnly);

TEST_P(MuonOnGpu, AgreesWithTheCpuAtAModelsSizes) {
  const std::vector<Shape> shapes{{3 * 256, 256}, {256, 9000}, {1536, 192}, {1536, 192}};
  std::array both{Parameters{context(), any_half()}, Parameters{Context{Device::cpu()}}};
  std::vector<std::vector<float>> values;
  values.reserve(shapes.size());
  for (const Shape& shape : shapes) values.push_back(random_values(shape[0] * shape[1]));
  for (Parameters& parameters : both) {
    std::vector<Tensor> gradients;
    for (size_t i = 0; i < shapes.size(); ++i) {
      parameters.add("p" + std::to_string(i), Tensor::zeros(parameters.context(), shapes[i]));
      gradients.push_back(Tensor::from_floats(parameters.context(), shapes[i], values[i]));
    }
    parameters.split_rows("p0", {256, 256, 256});
    step_with(parameters, gradients);
  }
  for (const auto& [name, weight] : both[0].all()) {
    EXPECT_TRUE(close(weight, doubles(both[1].at(name)), kNewtonSchulzTolerance)) << name;
  }
}

/// A small model with dropout, and two micro-batches a step.
struct Training {
  Training(const Context& context, Precision half, bool has_adapters)
      : parameters(context, half),
        model(parameters, {.vocab_size = 19, .dim = 16, .layers = 2, .heads = 2, .dropout = 0.1F}),
        step(optimizer(has_adapters), [this](const Batch& batch) { return model.loss(batch); },
             {.micro_batches = 2}) {}

  Optimizer optimizer(bool has_adapters) {
    parameters.freeze("blocks.0.mlp");
    if (has_adapters) model.add_adapters(parameters, {.rank = 2});
    return {parameters, UpdateRule::muon(), {.lr = 0.02F, .clip_norm = 1}};
  }

  float take_steps(int count) {
    const Tensor ids = Tensor::from_ints(parameters.context(), {2, 4}, {1, 5, 2, 7, 3, 1, 8, 4});
    for (int i = 0; i < count; ++i) step({ids, ids});
    return step.finish().loss;
  }

  std::vector<float> weights() const {
    std::vector<float> all;
    append_weights(parameters, all);
    return all;
  }

  Parameters parameters;
  TinyTransformer model;
  TrainStep step;
};

TEST_P(MuonRule, ResumesInAGraphToTheBitsOfEagerSteps) {
  const ScratchFolder folder;
  for (const bool has_adapters : {false, true}) {
    Training eager{fresh_context({.deterministic = true, .kernels = {.graph = false}}), any_half(),
                   has_adapters};
    const float first_loss = eager.take_steps(1);
    EXPECT_LT(eager.take_steps(5), first_loss);

    Training stopped{fresh_context({.deterministic = true}), any_half(), has_adapters};
    stopped.take_steps(3);
    stopped.step.save_state(folder.path() / "state");
    Training resumed{stopped.parameters.context(), any_half(), has_adapters};
    for (const auto& [name, weight] : stopped.parameters.all()) {
      resumed.parameters.at(name).copy_from(weight);
    }
    resumed.step.load_state(folder.path() / "state");
    resumed.take_steps(3);
    EXPECT_TRUE(same_bits(resumed.weights(), eager.weights()));
  }
}

}  // namespace
}  // namespace hs::test
