// Programs that look right, and would give a wrong result without a word.
#include <future>

#include "tests/support/fixture.h"

namespace hs::test {
namespace {

/// Its loss has a gradient of `weight - 3`.
struct Parabola {
  explicit Parabola(const Context& context)
      : parameters(context),
        weight(parameters.add("weight", Tensor::zeros(context, {5}))),
        sgd(parameters, UpdateRule::sgd({.momentum = 0}), {.lr = 0.5F}) {}

  Tensor loss() const { return scale(sum(hs::pow(add_scalar(weight, -3), 2)), 0.5F); }
  float value() const { return weight.to_floats()[4]; }

  Parameters parameters;
  Tensor weight;
  Optimizer sgd;
};

class MisuseTest : public DeviceTest {
 protected:
  Context logging_context() {
    return Context{device(), {.log = [this](LogLevel level, std::string_view line) {
                     if (level == LogLevel::warning) warnings += std::string{line} + '\n';
                   }}};
  }

  std::string warnings;
};

HS_SUITE(Misuse, MisuseTest, kBackends);

TEST_P(Misuse, AReplayAfterZeroGradTrainsAsEagerCodeDoes) {
  Parabola p{context()};
  const auto forward_and_backward = [&] { backward(p.loss()); };
  forward_and_backward();
  const Graph graph{context(), forward_and_backward};
  for (const float expected : {1.5F, 2.25F}) {
    p.sgd.zero_grad();
    graph.replay();
    p.sgd.step();
    EXPECT_EQ(p.value(), expected);
  }
  p.sgd.zero_grad();
  graph.replay();
  graph.replay();
  EXPECT_EQ(p.weight.grad().to_floats()[0], 2 * -0.75F);
}

TEST_P(Misuse, AWholeStepThatEndsWithZeroGradMayBeCapturedAfterAWarmUp) {
  Parabola p{context()};
  backward(p.loss());
  const Graph graph{context(), [&] {
                      backward(p.loss());
                      p.sgd.step();
                      p.sgd.zero_grad();
                    }};
  graph.replay();
  graph.replay();
  EXPECT_EQ(p.value(), 2.25F);
}

TEST_P(Misuse, AnOptimizerOfAnotherModelIsAnErrorOrAWarning) {
  const Context own = logging_context();
  const Parabola trained{own};
  Parabola other{own};
  TrainStep step{other.sgd, [&](const Batch& /*batch*/) { return trained.loss(); }};
  EXPECT_TRUE(throws([&] { step({}); }, "depends on none of the optimizer's parameters"));

  backward(trained.loss());
  other.sgd.step();
  EXPECT_NE(warnings.find("found no gradient"), std::string::npos);
}

TEST_P(Misuse, RecomputationThatReadsSomethingElseIsAnError) {
  const std::array weights{variable(floats({2})), variable(floats({2}))};
  const Tensor x = variable(random({700}));
  size_t layer = 0;
  float factor = 2;
  Tensor mask = random({700});
  Tensor stream = scale(x, 1);
  const auto fails = [&](const std::function<Tensor()>& work, const std::function<void()>& change) {
    const Tensor y = recompute(context(), [work] { return std::vector{work()}; })[0];
    change();
    return throws(
        [&] {
          backward(sum(y));
          context().synchronize();
        },
        "capture by value all that the work reads");
  };
  EXPECT_TRUE(fails([&] { return mul(x, weights[layer]); }, [&] { ++layer; }));
  EXPECT_TRUE(fails([&] { return gelu(stream); }, [&] { stream = scale(x, 1); }));
  EXPECT_TRUE(fails([&] { return scale(x, factor); }, [&] { factor += 0.02F; }));
  EXPECT_TRUE(fails([&] { return mul(x, mask); }, [&] { mask = random({700}); }));
  EXPECT_FALSE(fails([&] { return dropout(mul(x, mask), 0.5F); }, [] {}));
}

TEST_P(Misuse, WorkOnAnotherContextCannotBeCaptured) {
  const Context other = fresh_context();
  const Tensor x = Tensor::zeros(other, {1});
  const Graph theirs{other, [&] { x.copy_from(add_scalar(x, 1)); }};
  const std::vector<std::function<void()>> works{[&] { x.copy_from(add_scalar(x, 1)); },
                                                 [&] { theirs.replay(); }, [&] { x.item(); },
                                                 [&] { other.launch([](void* /*stream*/) {}); }};
  for (const auto& work : works) {
    EXPECT_TRUE(throws([&] { Graph(context(), work); }, "uses another context"));
  }
  theirs.replay();
  EXPECT_EQ(x.item(), 1);
}

TEST_P(Misuse, AScalerStepsOnlyGradientsThatItScaled) {
  Parabola p{context()};
  GradScaler scaler{context()};
  GradScaler another{context()};
  const char* never_scaled = "gradients that this scaler never scaled";
  backward(p.loss());
  EXPECT_TRUE(throws([&] { scaler.step(p.sgd); }, never_scaled));
  EXPECT_TRUE(throws([&] { scaler.unscale(p.sgd); }, never_scaled));

  p.sgd.zero_grad();
  const Tensor loss = p.loss();
  scaler.scale(loss);
  backward(loss);
  EXPECT_TRUE(throws([&] { scaler.step(p.sgd); }, never_scaled));

  p.sgd.zero_grad();
  backward(scaler.scale(p.loss()));
  EXPECT_TRUE(throws([&] { another.step(p.sgd); }, never_scaled));
  EXPECT_TRUE(throws([&] { p.sgd.step(); }, "still carries the loss scale"));
  EXPECT_EQ(p.value(), 0);
  scaler.step(p.sgd);
  scaler.update();
  EXPECT_EQ(p.value(), 1.5F);

  p.sgd.zero_grad();
  backward(p.loss());
  EXPECT_TRUE(throws([&] { scaler.step(p.sgd); }, never_scaled));
}

TEST_P(Misuse, GradientsThatAreRightMayStepWithoutTheScaler) {
  Parabola p{context()};
  GradScaler scaler{context(), GradScalerOptions::fixed(8)};
  backward(scaler.scale(p.loss()));
  scaler.unscale(p.sgd);
  p.sgd.step();
  scaler.update();

  p.sgd.zero_grad();
  backward(scaler.scale(p.loss()));
  p.weight.grad().copy_from(scale(p.weight.grad(), 0.125F));
  p.sgd.step();

  GradScaler of_one{context(), GradScalerOptions::fixed(1)};
  p.sgd.zero_grad();
  backward(p.loss());
  of_one.step(p.sgd);
  EXPECT_EQ(p.value(), 2.625F);
}

TEST_P(Misuse, AStepThatGoesWithoutFinishStillReports) {
  const Parabola p{logging_context()};
  const Tensor factor = Tensor::full(p.parameters.context(), {}, 1);
  std::vector<int64_t> reported;
  const auto make_step = [&] {
    return TrainStep{p.sgd,
                     [&](const Batch& /*batch*/) { return mul(p.loss(), factor); },
                     {.on_step = [&](const StepMetrics& m) { reported.push_back(m.step); }}};
  };
  {
    TrainStep step = make_step();
    step({});
    step({});
    step = make_step();
    factor.copy_from(Tensor::full(factor.context(), {}, NAN));
    step({});
  }
  EXPECT_EQ(reported, (std::vector<int64_t>{1, 2, 1}));
  EXPECT_NE(warnings.find("the gradient of weight is not finite"), std::string::npos);
}

TEST_P(Misuse, ALoopOverTheParametersMayAddMore) {
  Parameters parameters{context()};
  for (int i = 0; i < 50; ++i)
    parameters.add("p" + std::to_string(i), floats({static_cast<float>(i)}));
  for (const auto& [name, weight] : parameters.all()) {
    parameters.add(name + ".a", weight);
    parameters.add(name + ".b", weight);
  }
  EXPECT_EQ(parameters.all().size(), 150);
  EXPECT_EQ(parameters.at("p49.b").item(), 49);
}

TEST_P(Misuse, ACopyOfACacheGoesItsOwnWayAndServesOneModel) {
  Parameters parameters{context()};
  Parameters others{context()};
  const TransformerConfig config{.vocab_size = 9, .dim = 16, .layers = 2, .heads = 2};
  const TinyTransformer model{parameters, config};
  const TinyTransformer other{others, config};
  const auto read = [&](const TinyTransformer& reader, const std::vector<int32_t>& ids,
                        KvCache& cache) {
    return reader.next_logits(Tensor::from_ints(context(), {std::ssize(ids)}, ids), cache)
        .to_floats();
  };
  KvCache a{8};
  KvCache alone{8};
  for (KvCache* cache : {&a, &alone}) read(model, {1, 2}, *cache);
  KvCache b = a;
  KvCache c{1};
  c = a;
  for (KvCache* cache : {&a, &alone}) read(model, {3}, *cache);
  EXPECT_TRUE(same_bits(read(TinyTransformer{model}, {7}, b), read(model, {7}, c)));
  EXPECT_TRUE(same_bits(read(model, {4}, a), read(model, {4}, alone)));

  EXPECT_TRUE(throws([&] { read(other, {5}, a); }, "another model's keys and values"));
  a.clear();
  KvCache fresh{8};
  EXPECT_TRUE(same_bits(read(other, {5}, a), read(other, {5}, fresh)));
}

HS_SUITE(TwoThreads, DeviceTest, kGpuOnly);

// The loss's kernel takes shared memory by the size of the vocabulary.
TEST_P(TwoThreads, WithDifferentVocabulariesBothTrain) {
  const auto train = [this](int64_t classes) {
    const Context context = fresh_context({.kernels = {.graph = false}});
    Parameters parameters{context, any_half()};
    const Linear head{parameters, "head", 16, classes};
    TrainStep step{FusedAdam{parameters, {.lr = 0.01F}}, [&](const Batch& batch) {
                     return linear_cross_entropy(batch.inputs, head.weight, head.bias,
                                                 batch.targets, {.max_logit_bytes = 4 * classes});
                   }};
    const Batch batch{randn(context, {8, 16}), Tensor::zeros(context, {8}, DType::int32)};
    for (int i = 0; i < 400; ++i) step(batch);
    return step.finish().loss;
  };
  auto other_thread = std::async(std::launch::async, train, 50304);
  EXPECT_LT(train(26000), 1);
  EXPECT_LT(other_thread.get(), 1);
}

}  // namespace
}  // namespace hs::test
