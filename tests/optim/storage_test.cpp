// How masters, gradients and the optimizer's state are stored.
#include <cmath>
#include <numeric>

#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

class StorageTest : public DeviceTest {
 protected:
  /// The loss gives `weight` the gradient in the batch's inputs.
  static TrainStep step_for(const Optimizer& optimizer, const Tensor& weight,
                            int64_t micro_batches = 1) {
    return {optimizer,
            [weight](const Batch& batch) { return sum(mul(weight, batch.inputs)); },
            {.scaler = GradScalerOptions::fixed(1), .micro_batches = micro_batches}};
  }

  static double bytes_of_a_parameter(const UpdateRule& rule, StateStorage state) {
    const Context own = fresh_context();
    Parameters parameters{own, precision()};
    const Tensor weight = parameters.add("weight", Tensor::zeros(own, {1024, 1024}));
    const TrainStep step = step_for(Optimizer{parameters, rule, {.state = state}}, weight);
    return static_cast<double>(own.memory().live_bytes) / static_cast<double>(weight.size());
  }

  /// The losses of a small model that learns to count. It may be saved and loaded half-way.
  static std::vector<float> learn(const UpdateRule& rule, OptimizerOptions options,
                                  std::optional<StateStorage> resumed_as = {}) {
    const ScratchFolder folder;
    std::vector<float> losses;
    const auto run = [&](bool resumes, int steps) {
      Parameters parameters{fresh_context({.seed = 3, .deterministic = true}), precision()};
      const TinyTransformer model{parameters,
                                  {.vocab_size = 41, .dim = 40, .layers = 1, .heads = 1}};
      TrainStep step{
          Optimizer{parameters, rule, options},
          [&](const Batch& batch) { return model.loss(batch); },
          {.scaler = GradScalerOptions::fixed(64),
           .on_step = [&](const StepMetrics& metrics) { losses.push_back(metrics.loss); }}};
      if (resumes) {
        SafetensorsFile{folder.path() / "weights"}.read_into(parameters.all());
        step.load_state(folder.path() / "state");
      }
      std::vector<int32_t> ids(65);
      for (int32_t i = 0; i < 65; ++i) ids[i] = i * 7 % 41;
      const auto from = [&](ptrdiff_t first) {
        return Tensor::from_ints(parameters.context(), {4, 16},
                                 {ids.begin() + first, ids.begin() + first + 64});
      };
      for (int i = 0; i < steps; ++i) step({from(0), from(1)});
      step.save_state(folder.path() / "state");
      save_safetensors(folder.path() / "weights", parameters.all());
    };
    run(false, resumed_as ? 10 : 20);
    options.state = resumed_as.value_or(options.state);
    if (resumed_as) run(true, 10);
    return losses;
  }
};

HS_SUITE(Storages, StorageTest, kBackendsAndTypes);

TEST_P(Storages, InBf16AParameterTakes14BytesOrHalfAsManyIfCompact) {
  if (dtype() != DType::bf16) GTEST_SKIP() << "only bf16 is the upper half of fp32";
  EXPECT_NEAR(bytes_of_a_parameter(UpdateRule::adam(), StateStorage::fp32), 14, 0.02);
  EXPECT_NEAR(bytes_of_a_parameter(UpdateRule::adam(), StateStorage::compact), 7.25, 0.02);
  EXPECT_NEAR(bytes_of_a_parameter(UpdateRule::muon(), StateStorage::compact), 7, 0.02);
}

TEST_P(Storages, SmallUpdatesDoNotVanishWhenCompact) {
  Parameters parameters{context(), precision()};
  const Tensor ones = Tensor::full(context(), {64, 64}, 1);
  const Tensor weight = parameters.add("weight", ones);
  TrainStep step = step_for(
      FusedAdam{parameters, {.lr = 1e-6F, .weight_decay = 0, .state = StateStorage::compact}},
      weight);
  for (int i = 0; i < 1000; ++i) step({ones});
  step.finish();
  const Doubles values = doubles(weight);
  EXPECT_NEAR(std::reduce(values.begin(), values.end()) / 4096, 0.999, 2e-5);
}

TEST_P(Storages, NoCompactUpdateExceedsAdamsBoundBesideALargeGradient) {
  constexpr double kRate = 1e-3;
  const double bound = kRate * (1 - 0.9) / std::sqrt(1 - 0.999);
  for (const float small : {1e-6F, 1e-4F, 1e-3F}) {
    Parameters parameters{context(), precision()};
    const Tensor weight = parameters.add("weight", Tensor::zeros(context(), {8, 32}));
    TrainStep step = step_for(
        FusedAdam{parameters, {.lr = kRate, .weight_decay = 0, .state = StateStorage::compact}},
        weight);
    Doubles before = doubles(weight);
    double largest = 0;
    for (int i = 0; i < 200; ++i) {
      // The small gradients stop half-way, which leaves only what the moments have kept of them.
      std::vector<float> gradient(256, i < 100 ? small : 0);
      for (size_t at = 0; at < 256; at += 33) gradient[at] = 1;
      step({reshape(floats(gradient), {8, 32})});
      const Doubles after = doubles(weight);
      for (size_t at = 0; at < 256; ++at)
        largest = std::max(largest, std::abs(after[at] - before[at]));
      before = after;
    }
    EXPECT_LE(largest, bound) << small;
    EXPECT_GT(largest, 0.9 * kRate) << small;
  }
}

TEST_P(Storages, ManyMicroBatchesAreAddedUpInFp32) {
  for (const StateStorage state : {StateStorage::fp32, StateStorage::compact}) {
    Parameters parameters{context(), precision()};
    const Linear layer{parameters, "layer", 8, 8};
    TrainStep step{Optimizer{parameters, UpdateRule::sgd(), {.state = state}},
                   [&](const Batch& batch) { return sum(layer(batch.inputs)); },
                   {.scaler = GradScalerOptions::fixed(1), .micro_batches = 256}};
    const Tensor rows = cast(add_scalar(random({256, 8}), 3), dtype());
    step({cast(rows, DType::fp32)});
    step.finish();
    const Doubles inputs = doubles(rows);
    Doubles expected(64);
    for (size_t i = 0; i < 64 * 256; ++i) expected[i % 64] += inputs[(i / 64 * 8) + (i % 8)] / 256;
    EXPECT_TRUE(close(layer.weight.grad(), expected, 1e-5));
  }
}

TEST_P(Storages, CompactStateLearnsAsFp32DoesWithEachRuleAndResumesAsEither) {
  using enum StateStorage;
  for (const auto& [rule, lr] : {std::pair{UpdateRule::adam(), 3e-3F},
                                 {UpdateRule::muon(), 3e-3F},
                                 {UpdateRule::sgd(), 0.1F}}) {
    const auto options = [lr = lr](StateStorage state) {
      return OptimizerOptions{.lr = lr, .clip_norm = 1, .state = state};
    };
    const std::vector<float> exact = learn(rule, options(fp32));
    const Doubles expected{exact.begin(), exact.end()};
    ASSERT_LT(exact.back(), 0.8 * exact.front());
    const std::vector<float> unbroken = learn(rule, options(compact));
    EXPECT_TRUE(close(unbroken, expected, 0.01));
    EXPECT_TRUE(same_bits(learn(rule, options(compact), compact), unbroken));
    EXPECT_TRUE(close(learn(rule, options(compact), fp32), expected, 0.01));
    EXPECT_TRUE(close(learn(rule, options(fp32), compact), expected, 0.01));
  }
}

TEST_P(Storages, AProgramsOwnRuleIsNotCompact) {
  Parameters parameters{context(), precision()};
  parameters.add("weight", random({4, 4}));
  const UpdateRule own = UpdateRule::custom({.name = "own", .update = [](ParameterUpdate&) {}});
  EXPECT_TRUE(throws([&] { Optimizer(parameters, own, {.state = StateStorage::compact}); },
                     "compact state is for the built-in rules"));
}

}  // namespace
}  // namespace hs::test
