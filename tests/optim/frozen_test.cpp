#include "src/tensor/context_state.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

const TransformerConfig kSmall{
    .vocab_size = 40, .dim = 64, .layers = 3, .heads = 1, .max_seq_len = 16};

class FrozenTest : public DeviceTest {
 protected:
  /// Its weights are exact in the compute type, so freezing rounds nothing.
  static TinyTransformer make_model(Parameters& parameters) {
    const TinyTransformer model{parameters, kSmall};
    for (const auto& [name, weight] : parameters.all())
      weight.copy_from(cast(weight.detach(), dtype()));
    return model;
  }

  static Batch batch_on(const Context& context) {
    std::vector<int32_t> ids(64);
    for (int32_t i = 0; i < 64; ++i) ids[i] = i * 7 % 40;
    const Tensor tensor = Tensor::from_ints(context, {4, 16}, ids);
    return {tensor, tensor};
  }

  /// Unfreezes the model from the top down, and returns its losses and weights.
  static std::vector<float> thaw_gradually(bool compact, bool graph) {
    Parameters parameters{fresh_context({.deterministic = true, .kernels = {.graph = graph}}),
                          precision()};
    const TinyTransformer model = make_model(parameters);
    if (!compact) FusedAdam{parameters};
    for (const char* prefix : {"tokens", "positions", "blocks"}) parameters.freeze(prefix);
    TrainStep step{FusedAdam{parameters, {.lr = 0.001F}},
                   [&](const Batch& b) { return model.loss(b); },
                   {.scaler = GradScalerOptions::fixed(64)}};
    std::vector<float> numbers;
    for (const char* prefix : {"head", "blocks.1", "blocks", "tokens"}) {
      parameters.unfreeze(prefix);
      for (int i = 0; i < 2; ++i) step(batch_on(parameters.context()));
      numbers.push_back(step.finish().loss);
    }
    append_weights(parameters, numbers);
    return numbers;
  }
};

HS_SUITE(Frozen, FrozenTest, kBackendsAndTypes);

TEST_P(Frozen, AreStoredOnceInTheComputeType) {
  constexpr int64_t kElements = 1 << 20;
  const Context own = fresh_context();
  Parameters parameters{own, precision()};
  const Tensor trunk = parameters.add("trunk", Tensor::full(own, {kElements}, 0.5F));
  const Tensor head = parameters.add("head", Tensor::zeros(own, {4}));
  parameters.freeze("trunk");
  FusedAdam adam{parameters};
  backward(sum(mul(slice(trunk, 0, 4), head)));
  adam.step();

  EXPECT_EQ(trunk.dtype(), dtype());
  EXPECT_FALSE(trunk.grad());
  EXPECT_EQ(head.grad().to_floats()[3], 0.5F);
  EXPECT_LT(own.memory().live_bytes, kElements * size_of(dtype()) + 16384);
}

TEST_P(Frozen, LeaveTheTypesOfAModelAsTheyWere) {
  Parameters parameters{context(), precision()};
  const Embedding table{parameters, "table", 4, 8};
  const Linear layer{parameters, "layer", 8, 8};
  parameters.add("other", floats({0}));
  for (const char* prefix : {"table", "layer"}) parameters.freeze(prefix);
  const FusedAdam adam{parameters};
  const Tensor ids = Tensor::zeros(context(), {1}, DType::int32);
  EXPECT_EQ(layer(table(ids)).dtype(), DType::fp32);
  const Autocast autocast{context(), precision()};
  EXPECT_EQ(table(ids).dtype(), DType::fp32);
  EXPECT_EQ(layer(table(ids)).dtype(), dtype());
}

TEST_P(Frozen, TrainAsOnesThatKeptTheirMastersWhenUnfrozen) {
  const std::vector<float> expected = thaw_gradually(false, true);
  const std::vector<float> compact = thaw_gradually(true, true);
  EXPECT_TRUE(same_bits(compact, thaw_gradually(true, false)));
  EXPECT_TRUE(close(compact, {expected.begin(), expected.end()}, 1e-6));
  for (const int stage : {1, 2, 3}) EXPECT_LT(compact[stage], compact[stage - 1]);
}

TEST_P(Frozen, CostBackwardNothing) {
  const auto cost = [](const std::vector<std::string>& frozen) {
    const Context own = fresh_context();
    Parameters parameters{own, precision()};
    const TinyTransformer model{parameters, kSmall};
    for (const std::string& prefix : frozen) parameters.freeze(prefix);
    const Autocast autocast{own, precision()};
    const int64_t before = own.memory().live_bytes;
    const Tensor loss = model.loss(batch_on(own));
    const int64_t saved = own.memory().live_bytes - before;
    const double forward = state_of(own).executor.flops();
    backward(loss);
    return std::pair{saved, state_of(own).executor.flops() / forward - 1};
  };
  const auto [all_saved, all_work] = cost({});
  const auto [through_saved, through_work] = cost({"blocks", "head"});
  const auto [head_saved, head_work] = cost({"tokens", "positions", "blocks", "norm"});
  EXPECT_NEAR(all_work, 2, 1e-9);
  EXPECT_LT(through_work, 1.1);  // no weight gradients
  EXPECT_LT(through_saved, 0.8 * all_saved);
  EXPECT_LT(head_work, 0.02);
  EXPECT_LT(head_saved, 0.05 * all_saved);
}

TEST_P(Frozen, AGraphThatReadsOneFollowsItOnceItTrains) {
  Parameters parameters{context(), precision()};
  const Tensor weight = parameters.add("weight", floats({1}));
  parameters.freeze("weight");
  Optimizer sgd{parameters, UpdateRule::sgd(), {.lr = 0.5F}};
  Tensor seen;
  const Graph graph{context(), [&] { seen = scale(weight, 1); }};
  parameters.unfreeze("weight");
  backward(sum(weight));
  sgd.step();
  graph.replay();
  EXPECT_EQ(seen.item(), 0.5F);
}

TEST_P(Frozen, HaveNoSavedStateButKeepAnyThatTheyHad) {
  const ScratchFolder folder;
  const auto step_for = [&](const char* frozen) {
    Parameters parameters{context(), precision()};
    const Tensor a = parameters.add("a", floats({1}));
    const Tensor b = parameters.add("b", floats({1}));
    parameters.freeze(frozen);
    return TrainStep{FusedAdam{parameters}, [=](const Batch& /*batch*/) { return sum(add(a, b)); }};
  };
  TrainStep first = step_for("a");
  first({});
  first.save_state(folder.path() / "first");
  const SafetensorsFile before{folder.path() / "first"};
  EXPECT_EQ(before.names(), (std::vector<std::string>{"first_moment.b", "second_moment.b"}));

  TrainStep second = step_for("b");
  second.load_state(folder.path() / "first");
  second({});
  second.save_state(folder.path() / "second");
  const SafetensorsFile after{folder.path() / "second"};
  for (const char* name : {"first_moment.a", "first_moment.b"}) {
    EXPECT_EQ(after.read(context(), name).item(), before.read(context(), "first_moment.b").item());
  }
}

}  // namespace
}  // namespace hs::test
