#include <algorithm>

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

}  // namespace
}  // namespace hs::test
