// The suite EachRank holds for any number of ranks. Launched runs it under mpirun.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>

#include "src/distributed/agreement.h"
#include "src/nn/parameter_store.h"
#include "src/tensor/context_state.h"
#include "tests/ranks/launch.h"
#include "tests/support/guards.h"
#include "tests/support/own_task.h"

namespace hs::test {
namespace {

constexpr int64_t kClasses = 37;
constexpr int64_t kWidth = 24;
constexpr int64_t kSmallBucket = 1000;

/// A user's own, whose first weight is also its last.
struct Model {
  explicit Model(Parameters& parameters)
      : table(parameters, "table", kClasses, kWidth, 1),
        hidden(parameters, "hidden", kWidth, kWidth, {.init_deviation = 0.3F}),
        norm(parameters, "norm", kWidth) {}

  Tensor operator()(const Batch& batch) const {
    const auto block = [*this, x = table(batch.inputs)] { return std::vector{gelu(hidden(x))}; };
    const Tensor y = hidden(recompute(table.weight.context(), block)[0]);
    return linear_cross_entropy(norm(y), table.weight, {}, batch.targets);
  }

  Embedding table;
  Linear hidden;
  FusedLayerNorm norm;
};

std::vector<float> weights_of(const Parameters& parameters) {
  std::vector<float> weights;
  append_weights(parameters, weights);
  return weights;
}

class RankTest : public DeviceTest {
 protected:
  static const Ranks& ranks() {
    static const Ranks launched = Ranks::from_launcher();
    return launched;
  }

  static bool is_last() { return ranks().rank() == ranks().count() - 1; }

  static Context shared_context(bool graph = true) {
    const Context context{device().is_cuda() ? best_device(ranks()) : device(),
                          {.kernels = {.graph = graph}, .log = nullptr, .ranks = ranks()}};
    if (!device().is_cuda()) guard_allocations(context);
    return context;
  }

  static bool same_on_all_ranks(const std::vector<float>& values) {
    const std::string_view bytes{reinterpret_cast<const char*>(values.data()), 4 * values.size()};
    const auto hash = std::bit_cast<int64_t>(std::hash<std::string_view>{}(bytes));
    return std::ranges::count(all_gather(ranks(), hash), hash) == ranks().count();
  }

  /// `rows` for each rank. Rank 0 has few targets that count.
  Batch whole_batch(int64_t rows) {
    const int64_t size = rows * ranks().count();
    std::vector<int32_t> targets = random_ids(size, kClasses);
    std::fill_n(targets.begin(), rows - 3, kIgnoredTarget);
    return {Tensor::from_ints(context(), {size}, random_ids(size, kClasses)),
            Tensor::from_ints(context(), {size}, targets)};
  }

  static Batch own_part(const Context& context, const Batch& whole) {
    const int64_t rows = whole.inputs.size() / ranks().count();
    const auto part = [&](const Tensor& all) {
      const int64_t first = ranks().rank() * rows;
      return Tensor::from_ints(context, {rows}, slice(all, first, first + rows).to_ints());
    };
    return {part(whole.inputs), part(whole.targets)};
  }

  void expect_the_steps_of_one_process(bool graph, const ParallelOptions& parallel,
                                       double tolerance) {
    const AdamOptions options{.lr = 0.01F, .eps = 1e-3F, .clip_norm = 0.5F, .parallel = parallel};
    context().set_seed(0);
    Parameters alone{context()};
    const Model expected_model{alone};
    TrainStep expected{FusedAdam{alone, options}, expected_model};
    Parameters shared{shared_context(graph)};
    const Model model{shared};
    TrainStep step{FusedAdam{shared, options}, model, {.micro_batches = 2}};
    for (const int64_t rows : {16, 16, 16, 10}) {
      const Batch batch = whole_batch(rows);
      expected(batch);
      step(own_part(shared.context(), batch));
      EXPECT_NEAR(step.finish().loss / expected.finish().loss, 1, tolerance);
      EXPECT_NEAR(step.finish().grad_norm / expected.finish().grad_norm, 1, tolerance);
    }
    const std::vector<float> weights = weights_of(alone);
    EXPECT_TRUE(close(weights_of(shared), {weights.begin(), weights.end()}, tolerance));
    EXPECT_TRUE(same_on_all_ranks(weights_of(shared)));
  }
};

HS_SUITE(EachRank, RankTest, kBackends);

TEST_P(EachRank, TakesTheStepsOfOneProcessWithTheWholeBatch) {
  for (const bool graph : {true, false}) {
    for (const bool shard : {false, true}) {
      SCOPED_TRACE(testing::Message{} << "graph " << graph << ", sharded " << shard);
      expect_the_steps_of_one_process(graph, {shard, DType::fp32, kSmallBucket}, 1e-5);
      expect_the_steps_of_one_process(graph, {shard, DType::bf16, kSmallBucket},
                                      tolerance_of(DType::bf16));
    }
  }
}

TEST_P(EachRank, SkipsAStepThatOverflowsOnOneRank) {
  for (const bool shard : {false, true}) {
    Parameters parameters{shared_context(), Precision::fp16};
    const Context& shared = parameters.context();
    const Model model{parameters};
    const Tensor last = parameters.add("last", Tensor::zeros(shared, {}));
    const Tensor sabotage = Tensor::zeros(shared, {});
    TrainStep step{FusedAdam{parameters, {.parallel = {.shard_optimizer = shard}}},
                   [&](const Batch& batch) { return add(model(batch), mul(last, sabotage)); },
                   {.scaler = GradScalerOptions{.init_scale = 256}}};
    for (const bool overflows : {false, true, false}) {
      sabotage.copy_from(Tensor::full(shared, {}, overflows && is_last() ? 0x1p127F : 0));
      const std::vector<float> before = weights_of(parameters);
      step(own_part(shared, whole_batch(8)));
      EXPECT_EQ(step.finish().skipped, overflows);
      EXPECT_EQ(weights_of(parameters) == before, overflows);
    }
    EXPECT_EQ(step.scaler().state().scale, 128);
    EXPECT_TRUE(same_on_all_ranks(weights_of(parameters)));
  }
}

TEST_P(EachRank, StopsAtDivergenceOnOneRank) {
  Parameters parameters{shared_context()};
  const Tensor gain = parameters.add("gain", Tensor::full(parameters.context(), {}, 1));
  TrainStep step{FusedAdam{parameters}, [&](const Batch& b) { return sum(mul(b.inputs, gain)); }};
  const Batch batch{Tensor::full(parameters.context(), {2}, is_last() ? INFINITY : 1)};
  const auto train = [&] {
    for (int i = 0; i < 20; ++i) step(batch);
  };
  EXPECT_TRUE(throws<Divergence>(train, "step 1: the gradient of gain is not finite"));
  EXPECT_EQ(gain.item(), 1);
}

TEST_P(EachRank, MayHaveItsOwnBranchesAndBatchSizes) {
  Parameters parameters{shared_context()};
  const Context& shared = parameters.context();
  const auto one = [&](const char* name) {
    return parameters.add(name, Tensor::full(shared, {}, 1));
  };
  const Tensor common = one("common");
  const Tensor rare = one("rare");
  const Tensor unused = one("unused");
  TrainStep step{
      FusedAdam{parameters, {.weight_decay = 0.5F, .decay = DecayOn::all}},
      [&](const Batch& b) { return mean(mul(b.inputs, is_last() ? add(common, rare) : common)); }};
  for (const int rows_of_last : {1, 1, 5}) {
    step({Tensor::full(shared, {is_last() ? rows_of_last : 1}, 1)});
    EXPECT_FLOAT_EQ(common.grad().item(), 1);
    EXPECT_FLOAT_EQ(rare.grad().item(), static_cast<float>(rows_of_last) /
                                            static_cast<float>(ranks().count() - 1 + rows_of_last));
  }
  EXPECT_EQ(unused.item(), 1);
  EXPECT_TRUE(same_on_all_ranks(weights_of(parameters)));
}

TEST_P(EachRank, GetsTheMeanGradientInAHandWrittenLoop) {
  Parameters parameters{shared_context()};
  const Context& shared = parameters.context();
  const Tensor p = parameters.add("p", Tensor::zeros(shared, {3}));
  FusedAdam adam{parameters};
  GradScaler scaler{shared};
  const auto loss = [&] { return scale(sum(p), static_cast<float>(2 * ranks().rank() + 1)); };
  const std::vector<double> mean(3, ranks().count());  // of the first odd numbers

  backward(scaler.scale(loss()));
  scaler.unscale(adam);
  EXPECT_TRUE(close(p.grad(), mean, 1e-6));
  scaler.update();  // with no step

  for (int i = 0; i < 2; ++i) {
    adam.zero_grad();
    backward(loss());
    adam.step();
    EXPECT_TRUE(close(p.grad(), mean, 1e-6));
  }
}

TEST_P(EachRank, SendsEachBucketOnceWhileBackwardGoesOn) {
  Parameters parameters{shared_context()};
  const TinyTransformer model{parameters,
                              {.vocab_size = kClasses, .dim = 16, .heads = 2, .recompute = true}};
  const FusedAdam adam{parameters, {.parallel = {.bucket_bytes = 4096}}};
  TrainStep step{adam, [&](const Batch& batch) { return model.loss(batch); }, {.micro_batches = 3}};
  ContextState& state = state_of(parameters.context());
  std::string launches;  // a for attention, n for the network
  state.executor.observe_launches([&](const kernels::Description* launch) {
    const std::string kind = launch ? launch->kind : "";
    if (kind == "attention" || kind == "network") launches += kind[0];
  });
  const Tensor ids = Tensor::zeros(parameters.context(), {3, 8}, DType::int32);
  step({ids, ids});
  step.finish();
  if (!state.communicator.has_network()) {
    EXPECT_EQ(launches.find('n'), std::string::npos);
    return;
  }
  // The counts of targets, two micro-batches, the last with buckets after each block, the losses.
  EXPECT_THAT(launches, testing::MatchesRegex("na+(n+a+){4}n+"));
  const Tensor& gradients = ParameterStore::of(parameters).arenas()[0].gradients;
  EXPECT_EQ(std::ranges::count(launches, 'n'), kernels::ceil_div(gradients.size(), 4096 / 4) + 2);
}

TEST_P(EachRank, HasItsOwnDropoutAndSequencesButTheWeightsOfRankZero) {
  Parameters parameters{shared_context(), any_half()};
  const Context& shared = parameters.context();
  const Model model{parameters};
  const FusedAdam adam{parameters};
  const Batch batch = own_part(shared, {Tensor::zeros(context(), {ranks().count()}, DType::int32),
                                        Tensor::zeros(context(), {ranks().count()}, DType::int32)});
  const Autocast autocast{shared, any_half()};
  EXPECT_TRUE(same_on_all_ranks(weights_of(parameters)));
  EXPECT_TRUE(same_on_all_ranks({model(batch).item()}));  // which reads the shadows
  EXPECT_EQ(same_on_all_ranks(dropout(Tensor::full(shared, {99}, 1), 0.5F).to_floats()),
            ranks().count() == 1);

  const Tokens tokens{random_ids(500, kClasses)};
  TokenBatches own{shared, tokens, {.batch_size = 2, .seq_len = 5}};
  TokenBatches all{context(), tokens, {.batch_size = 2 * ranks().count(), .seq_len = 5}};
  for (int i = 0; i < 120; ++i) {
    EXPECT_EQ(own.next().targets.to_ints(),
              slice(all.next().targets, 2 * ranks().rank(), 2 * ranks().rank() + 2).to_ints());
  }
  EXPECT_EQ(own.position(), all.position());
}

TEST_P(EachRank, HoldsOnlyItsShareOfTheMomentsIfSharded) {
  Parameters parameters{shared_context()};
  parameters.add("p", Tensor::zeros(parameters.context(), {6 * 128}));
  const FusedAdam adam{parameters, {.parallel = {.shard_optimizer = true}}};
  EXPECT_EQ(rule_state(adam, 1).size(), 6 * 128 / ranks().count());
}

TEST_P(EachRank, FollowsOneProcessUnderAnyRuleAsLayersAreUnfrozen) {
  const UpdateRule own = UpdateRule::custom({"own",
                                             {"velocity"},
                                             [](ParameterUpdate& p) {
                                               p.state[0] =
                                                   add(scale(p.state[0], 0.5F), p.gradient);
                                               p.weight = sub(p.weight, mul(p.state[0], p.lr));
                                             },
                                             true});
  for (const bool sharded : {false, true}) {
    const OptimizerOptions options{
        .lr = 0.1F,
        .clip_norm = 0.5F,
        .groups = {{.prefixes = {"hidden"}, .rule = own}},
        .parallel = {.shard_optimizer = sharded, .bucket_bytes = kSmallBucket}};
    context().set_seed(0);
    std::array both{Parameters{context()}, Parameters{shared_context()}};
    std::vector<TrainStep> steps;
    for (Parameters& parameters : both) {
      const Model model{parameters};
      for (const char* prefix : {"table", "hidden"}) parameters.freeze(prefix);
      steps.emplace_back(Optimizer{parameters, UpdateRule::sgd(), options}, model);
    }
    for (const char* prefix : {"norm", "hidden", "hidden", "table", "table"}) {
      for (Parameters& parameters : both) parameters.unfreeze(prefix);
      const Batch batch = whole_batch(8);
      steps[0](batch);
      steps[1](own_part(both[1].context(), batch));
      EXPECT_NEAR(steps[1].finish().grad_norm / steps[0].finish().grad_norm, 1, 1e-4);
    }
    const std::vector<float> weights = weights_of(both[0]);
    EXPECT_TRUE(close(weights_of(both[1]), {weights.begin(), weights.end()}, 1e-4));
    EXPECT_TRUE(same_on_all_ranks(weights_of(both[1])));
  }
}

// All ranks have the same gradients, and with no clipping nothing else depends on their number.
TEST_P(EachRank, SharesOutMuonsMatricesAndGetsTheUpdateOfOneProcess) {
  const std::vector<Shape> shapes{{45, 7}, {15, 7}, {3, 3}, {5}, {8, 64}, {8, 64}};
  const std::vector<float> values = random_values(512);
  const auto weights_after_steps = [&](const Context& on, bool sharded) {
    Parameters parameters{on, any_half()};
    for (const Shape& shape : shapes) {
      parameters.add("p" + std::to_string(parameters.all().size()), Tensor::zeros(on, shape));
    }
    parameters.split_rows("p0", {15, 15, 15});
    const Tensor slopes = Tensor::from_floats(on, {512}, values);
    const auto loss = [&](const Batch& /*batch*/) {
      Tensor total = Tensor::zeros(on, {});
      int64_t shift = 0;
      for (const auto& [name, weight] : parameters.all()) {
        const Tensor slope = scale(slice(slopes, 0, weight.size()), static_cast<float>(++shift));
        total = add(total, sum(mul(reshape(weight, {-1}), cast(hs::sin(slope), DType::bf16))));
      }
      return total;
    };
    TrainStep step{Optimizer{parameters,
                             UpdateRule::muon(),
                             {.lr = 1, .parallel = {sharded, DType::fp32, kSmallBucket}}},
                   loss};
    for (int i = 0; i < 2; ++i) step({Tensor::zeros(on, {1})});
    step.finish();
    return weights_of(parameters);
  };
  const std::vector<float> alone = weights_after_steps(context(), false);
  for (const bool sharded : {false, true}) {
    const std::vector<float> shared = weights_after_steps(shared_context(), sharded);
    EXPECT_TRUE(close(shared, {alone.begin(), alone.end()}, tolerance_of(DType::bf16)));
    EXPECT_TRUE(same_on_all_ranks(shared));
  }
}

TEST_P(EachRank, RunsAnOwnTaskWhoseShapesDifferFromRankToRank) {
  const ScratchFolder folder;
  int runs = 0;
  const auto run = [&](const Ranks& with, int batch_size) {
    return train(
               {.config = "tiny.yaml",
                .overrides = {"device=" + to_string(device()), "amp.precision=fp32",
                              "model={vocab_size: 32, dim: 16}",
                              "data.batch_size=" + std::to_string(batch_size),
                              "train={steps: 9, freeze: table}", "optimizer={kind: sgd, lr: 0.5}",
                              "train.out_dir=" + (folder.path() / std::to_string(++runs)).string()},
                .model = parity_model,
                .training_data = parity_data(100),
                .validation_data = parity_data(5),
                .log = nullptr,
                .ranks = with})
        .latest.value_or(Validation{});
  };
  const Validation shared = run(ranks(), 6);  // only rank 0 has a batch to validate on
  EXPECT_NEAR(shared.loss, run({}, 6 * ranks().count()).loss, 1e-5);
  EXPECT_FLOAT_EQ(shared.metrics.at("odd"), 0.4F);
}

TEST_P(EachRank, HearsOfAFailureOrADifferenceOnAnother) {
  const auto fail_on_last = [] {
    if (is_last()) throw InputError{"d\u00e9j\u00e0 vu"};
  };
  EXPECT_TRUE(throws([&] { run_collectively(ranks(), fail_on_last); }, "d\u00e9j\u00e0 vu"));
  EXPECT_EQ(ranks().sum(0.25), 0.25 * ranks().count());
  if (ranks().count() == 1) return;
  Parameters parameters{shared_context()};
  parameters.add("p", Tensor::zeros(parameters.context(), {is_last() ? 2 : 1}));
  EXPECT_TRUE(throws([&] { FusedAdam{parameters}; }, "differ in the size of the model"));
}

HS_SUITE(Launched, LaunchTest, kBackends);

TEST_P(Launched, EachRanksTestsPassOnOneTwoAndThree) {
  const std::string filter = "'EachRank.*/" + testing::PrintToString(GetParam()) + "'";
  for (const int ranks : {1, 2, 3}) {
    EXPECT_EQ(shell(mpirun(ranks) + "halfstep_tests --gtest_color=no --gtest_filter=" + filter), 0)
        << text("stdout") << text("stderr");
    EXPECT_THAT(text("stdout"), testing::ContainsRegex("PASSED +\\] [1-9]"));
  }
}

}  // namespace
}  // namespace hs::test
