#include <algorithm>
#include <future>

#include "run/data/corpus.h"
#include "run/training/evaluate.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

struct History {
  std::vector<StepMetrics> steps;
  std::vector<float> numbers;  // every metric of every step, then every weight
};

class TrainStepTest : public DeviceTest {
 protected:
  /// Trains with dropout, warm-up, clipping and evaluations in between. The loss scale starts where
  /// fp16 overflows and keeps growing back; step 8 is made to overflow in every precision.
  History train(const Tokens& tokens, bool graph) const {
    const Context context =
        fresh_context({.seed = 3, .deterministic = true, .kernels = {.graph = graph}});
    // Long enough on a GPU that cuDNN's backward would otherwise add in varying order.
    const int64_t length = device().is_cuda() ? 512 : 24;
    Parameters parameters{context, precision()};
    const TinyTransformer model{parameters,
                                {.vocab_size = 50,
                                 .dim = 64,
                                 .layers = 2,
                                 .heads = 2,
                                 .max_seq_len = length,
                                 .tie_embeddings = true,
                                 .dropout = 0.1F}};
    const FusedAdam adam{
        parameters, {.lr = 1e-2F, .clip_norm = 1, .schedule = {Schedule::Kind::cosine, 5, 16}}};
    const Tensor sabotage = Tensor::full(context, {}, 1);
    History history;
    TrainStep step{
        adam,
        [&](const Batch& batch) { return mul(model.loss(batch), sabotage); },
        {.scaler = GradScalerOptions{.init_scale = 0x1p20F, .growth_interval = 3},
         .on_step = [&](const StepMetrics& metrics) { history.steps.push_back(metrics); }}};
    TokenBatches batches{context, tokens, {.batch_size = 8, .seq_len = length}};
    std::vector<float> evaluations;
    for (int i = 1; i <= 20; ++i) {
      sabotage.copy_from(Tensor::full(context, {}, i == 8 ? 0x1p126F : 1));
      step(batches.next());
      if (i % 7 != 0) continue;
      evaluations.push_back(evaluate(parameters,
                                     {[&](const Batch& batch) { return model.loss(batch); }},
                                     consecutive_sequences(tokens, {8, length}))
                                .loss);
    }
    step.finish();

    history.numbers = evaluations;
    for (const StepMetrics& m : history.steps) {
      history.numbers.insert(history.numbers.end(),
                             {m.loss, m.lr, m.skipped ? -1 : m.grad_norm, m.loss_scale});
    }
    append_weights(parameters, history.numbers);
    return history;
  }
};

HS_SUITE(Steps, TrainStepTest, kBackendsAndTypes);

TEST_P(Steps, ReplayedAndEagerGiveTheSameBits) {
  const Tokens tokens{random_ids(9000, 50)};
  const History replayed = train(tokens, true);
  EXPECT_TRUE(same_bits(replayed.numbers, train(tokens, false).numbers));

  const std::vector<StepMetrics>& steps = replayed.steps;
  ASSERT_EQ(steps.size(), 20);
  EXPECT_EQ(steps.back().step, 20);
  EXPECT_TRUE(steps[7].skipped);
  EXPECT_EQ(steps[8].loss_scale, steps[7].loss_scale / 2);
  EXPECT_EQ(steps[8].lr, steps[7].lr);
  EXPECT_FLOAT_EQ(steps[0].lr, 2e-3F);
  EXPECT_GE(std::ranges::count(steps, false, &StepMetrics::skipped), 10);
}

TEST_P(Steps, TwoContextsInTwoThreadsGiveWhatEachGivesAlone) {
  const Tokens first{random_ids(9000, 50)};
  const Tokens second{random_ids(9000, 50)};
  const History first_alone = train(first, true);
  const History second_alone = train(second, true);
  EXPECT_FALSE(same_bits(first_alone.numbers, second_alone.numbers));
  // Graphs in both threads, and then a graph beside eager steps.
  for (const bool graph : {true, false}) {
    auto other_thread = std::async(std::launch::async, [&] { return train(second, graph); });
    EXPECT_TRUE(same_bits(train(first, true).numbers, first_alone.numbers));
    EXPECT_TRUE(same_bits(other_thread.get().numbers, second_alone.numbers));
  }
}

TEST_P(Steps, TrainAClassifierBuiltFromPublicParts) {
  const std::vector<float> points = random_values(512);
  std::vector<int32_t> labels(256);
  for (size_t i = 0; i < labels.size(); ++i) {
    labels[i] = points[2 * i] * points[2 * i + 1] > 0 ? 1 : 0;
  }
  const Batch batch{Tensor::from_floats(context(), {256, 2}, points),
                    Tensor::from_ints(context(), {256}, labels)};

  Parameters parameters{context(), precision()};
  const Linear hidden{parameters, "hidden", 2, 32, {.init_deviation = 0.5F}};
  const FusedRMSNorm norm{parameters, "norm", 32};
  const Linear output{parameters, "output", 32, 2};
  TrainStep step{FusedAdam{parameters, {.lr = 0.02F}}, [&](const Batch& b) {
                   return cross_entropy(output(norm(relu(hidden(b.inputs)))), b.targets);
                 }};
  step(batch);
  EXPECT_GT(step.finish().loss, 0.6);
  for (int i = 0; i < 150; ++i) step(batch);
  EXPECT_LT(step.finish().loss, 0.05);
}

/// Fits one number to the inputs of its batches.
struct Fit {
  explicit Fit(const Context& context)
      : parameters(context),
        offset(parameters.add("offset", Tensor::zeros(context, {}))),
        gain(parameters.add("gain", Tensor::full(context, {}, 1))),
        adam(parameters, {.lr = 0.25F}),
        step(adam,
             [this](const Batch& batch) { return sum(add(mul(batch.inputs, gain), offset)); }) {}

  Parameters parameters;
  Tensor offset;
  Tensor gain;
  FusedAdam adam;
  TrainStep step;
};

HS_SUITE(StepControl, DeviceTest, kBackends);

TEST_P(StepControl, ReportsTheLossBeforeTheUpdateAndTheGradientNorm) {
  Fit fit{context()};
  fit.step({floats({1, 1, 2})});
  const StepMetrics metrics = fit.step.finish();
  EXPECT_EQ(metrics.loss, 4);
  EXPECT_FLOAT_EQ(metrics.grad_norm, 5);
  EXPECT_EQ(metrics.lr, 0.25F);
}

TEST_P(StepControl, FollowsNewShapesFreezingAndLearningRates) {
  Fit fit{context()};
  fit.step({floats({1})});
  fit.step({floats({1, 1})});
  EXPECT_NEAR(fit.step.finish().loss, 2 * (0.75 - 0.25), 1e-6);

  fit.parameters.freeze("gain");
  const float gain = fit.gain.item();
  fit.step({floats({1, 1})});
  EXPECT_EQ(fit.gain.item(), gain);

  fit.adam.set_lr(0);
  const float offset = fit.offset.item();
  fit.step({floats({1, 1})});
  EXPECT_EQ(fit.offset.item(), offset);
}

TEST_P(StepControl, ACapturedStepFollowsALoadedScale) {
  Fit fit{context()};
  fit.step({floats({1})});
  fit.step.scaler().load_state({.scale = 8});
  fit.step({floats({1})});
  EXPECT_EQ(fit.step.finish().loss_scale, 8);
  EXPECT_FLOAT_EQ(fit.step.finish().grad_norm, std::sqrt(2.0F));
}

TEST_P(StepControl, StopsAtANonFiniteGradientWithTheWeightsWhole) {
  Fit fit{context()};
  fit.step({floats({1})});
  fit.step({floats({NAN})});
  EXPECT_TRUE(
      throws<Divergence>([&] { fit.step.finish(); }, "step 2: the gradient of gain is not finite"));
  EXPECT_TRUE(close(fit.offset, {-0.25}, 1e-6));
}

TEST_P(StepControl, AHandWrittenLoopCanBeCapturedToo) {
  const auto train = [&](bool replay) {
    const Context context = fresh_context();
    Parameters parameters{context, Precision::fp16};
    const Linear layer{parameters, "layer", 8, 8};
    FusedAdam adam{parameters, {.lr = 0.01F}};
    GradScaler scaler{context, {.init_scale = 0x1p24F}};
    const Tensor x = randn(context, {16, 8});
    const auto step = [&] {
      adam.zero_grad();
      const Autocast autocast{context, Precision::fp16};
      backward(scaler.scale(mse_loss(layer(dropout(x, 0.1F)), x)));
      scaler.step(adam);
      scaler.update();
    };
    const Graph graph{context, step};
    for (int i = 0; i < 12; ++i) replay ? graph.replay() : step();
    EXPECT_GT(adam.steps(), 0);
    EXPECT_LT(adam.steps(), 12);
    return layer.weight.to_floats();
  };
  EXPECT_TRUE(same_bits(train(true), train(false)));
}

TEST_P(StepControl, EvaluationWeighsEveryTokenAlike) {
  const Parameters parameters{context()};
  const Tensor table = random({5, 5});
  const LossFunction loss = [&](const Batch& b) {
    return cross_entropy(embedding(b.inputs, table), b.targets);
  };
  const Tokens tokens{random_ids(4 * 7 + 1, 5)};
  EXPECT_NEAR(evaluate(parameters, {loss}, consecutive_sequences(tokens, {3, 4})).loss,
              evaluate(parameters, {loss}, consecutive_sequences(tokens, {1, 99})).loss, 1e-6);
}

}  // namespace
}  // namespace hs::test
