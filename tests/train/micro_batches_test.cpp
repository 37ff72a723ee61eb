#include <algorithm>

#include "src/train/step_state.h"
#include "tests/support/op_test.h"

namespace hs::test {
namespace {

HS_SUITE(MicroBatches, DeviceTest, kBackends);

TEST_P(MicroBatches, AreWeightedByTheirCountedTargetsAtEveryReplay) {
  constexpr int64_t kRows = 100;
  Parameters parameters{context()};
  const Tensor table = parameters.add("table", random({7, 5}));
  TrainStep step{
      FusedAdam{parameters, {.lr = 0}},
      [&](const Batch& b) { return cross_entropy(embedding(b.inputs, table), b.targets); },
      {.micro_batches = 2}};
  for (const int64_t counted_in_first : {10, 0, 100}) {
    const std::vector<int32_t> ids = random_ids(2 * kRows, 7);
    std::vector<int32_t> targets = random_ids(2 * kRows, 5);
    std::fill_n(targets.begin(), kRows - counted_in_first, kIgnoredTarget);
    step({Tensor::from_ints(context(), {2 * kRows}, ids),
          Tensor::from_ints(context(), {2 * kRows}, targets)});

    ref::Trace::get().clear();
    const ref::Array exact = ref::variables(table.to_floats());
    const ref::Real loss = ref::cross_entropy(ref::embedding(ids, exact, 5), targets, true);
    EXPECT_NEAR(step.finish().loss, loss.value, 1e-5);
    EXPECT_TRUE(close(table.grad(), ref::gradient_of(exact, ref::Trace::get().derivatives(loss.id)),
                      tolerance_of(DType::fp32)));
  }

  const Tensor nothing = Tensor::from_ints(context(), {2}, {kIgnoredTarget, kIgnoredTarget});
  step({Tensor::zeros(context(), {2}, DType::int32), nothing});
  EXPECT_EQ(step.finish().loss, 0);
  EXPECT_EQ(step.finish().grad_norm, 0);
}

TEST_P(MicroBatches, WithoutInt32TargetsCountAlike) {
  Parameters parameters{context()};
  const Tensor gain = parameters.add("gain", Tensor::full(context(), {}, 1));
  TrainStep step{FusedAdam{parameters},
                 [&](const Batch& b) { return mean(mul(b.inputs, gain)); },
                 {.micro_batches = 3}};
  step({floats({1, 2, 3, 4, 5, 9})});
  EXPECT_FLOAT_EQ(step.finish().loss, 4);
  EXPECT_FLOAT_EQ(step.finish().grad_norm, 4);
  EXPECT_TRUE(throws([&] { step({floats({1, 2})}); }, "does not divide into 3 micro-batches"));
}

/// A model with dropout, whose micro-batches differ in their ids and in how many targets count.
struct Accumulating {
  Accumulating(const Context& context, Precision precision, int64_t parts)
      : count(parts),
        parameters(context, precision),
        model(parameters, {.vocab_size = 9, .dim = 16, .layers = 1, .heads = 2, .dropout = 0.1F}),
        step(FusedAdam{parameters, {.lr = 0.01F}},
             [this](const Batch& batch) {
               ++calls;
               return model.loss(batch);
             },
             {.micro_batches = parts}) {}

  void take(int32_t seed) {
    std::vector<int32_t> ids(count * 5);
    for (int32_t i = 0; i < std::ssize(ids); ++i) ids[i] = (i / 2 + i % 7 + seed) % 9;
    const Tensor inputs = Tensor::from_ints(parameters.context(), {count, 5}, ids);
    std::ranges::replace(ids, 3, kIgnoredTarget);
    step({inputs, Tensor::from_ints(parameters.context(), {count, 5}, ids)});
  }

  std::vector<float> numbers() {
    std::vector<float> all{step.finish().loss, static_cast<float>(step.finish().step)};
    append_weights(parameters, all);
    return all;
  }

  int64_t count;
  int calls = 0;
  Parameters parameters;
  TinyTransformer model;
  TrainStep step;
};

HS_SUITE(ManyMicroBatches, DeviceTest, kBackendsAndTypes);

TEST_P(ManyMicroBatches, AreCapturedAsThreeAndGiveTheEagerBits) {
  for (const int64_t count : {3, 21}) {
    const auto train = [&](bool graph) {
      const Context own = fresh_context({.deterministic = true, .kernels = {.graph = graph}});
      Accumulating training{own, precision(), count};
      training.take(0);
      const double flops = state_of(own).executor.flops();
      training.take(1);
      training.take(2);
      EXPECT_EQ(training.calls, graph ? 3 : 3 * count);
      return std::pair{training.numbers(), flops};
    };
    const auto [numbers, flops] = train(true);
    const auto [eager_numbers, eager_flops] = train(false);
    EXPECT_TRUE(same_bits(numbers, eager_numbers)) << count;
    EXPECT_EQ(flops, eager_flops);
  }
}

TEST_P(ManyMicroBatches, AStepThatIsAbandonedLeavesNoTrace) {
  for (const bool graph : {true, false}) {
    const auto train = [&](bool abandon) {
      Accumulating training{fresh_context({.deterministic = true, .kernels = {.graph = graph}}),
                            precision(), 6};
      training.take(0);
      if (abandon) {
        TrainStepParts::check_between_micro_batches(training.step, [checks = 0]() mutable {
          if (++checks == 3) throw Error{"enough"};
        });
        EXPECT_TRUE(throws<Error>([&] { training.take(5); }, "enough"));
      }
      training.take(1);
      return training.numbers();
    };
    EXPECT_TRUE(same_bits(train(true), train(false)));
  }
}

}  // namespace
}  // namespace hs::test
