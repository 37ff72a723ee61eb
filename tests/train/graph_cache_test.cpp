#include <algorithm>

#include "src/tensor/context_state.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

/// A model whose batches have lengths and positions.
struct Padded {
  explicit Padded(const Context& context, TrainStepOptions options = {})
      : parameters(context),
        model(parameters, {.vocab_size = 9,
                           .dim = 32,
                           .layers = 1,
                           .heads = 2,
                           .max_seq_len = 512,
                           .dropout = 0.1F}),
        step(
            FusedAdam{parameters, {.lr = 0.01F}},
            [this](const Batch& batch) {
              ++calls;
              return model.loss(batch);
            },
            std::move(options)) {}

  void take(int64_t width, int32_t seed) {
    const Context& context = parameters.context();
    std::vector<int32_t> ids(4 * width);
    for (int32_t i = 0; i < std::ssize(ids); ++i) ids[i] = (i * i + seed) % 9;
    const Tensor inputs = Tensor::from_ints(context, {4, width}, ids);
    step({inputs, inputs, {{"lengths", Tensor::from_ints(context, {4}, {1, 2, 3, 1 + seed % 4})}}});
  }

  std::string warning() const {
    for (const Implementation& used : parameters.context().implementations()) {
      if (used.op == "step" && !used.reason.empty()) return used.reason;
    }
    return "";
  }

  int calls = 0;
  Parameters parameters;
  TinyTransformer model;
  TrainStep step;
};

HS_SUITE(GraphsOfAStep, DeviceTest, kBackends);

TEST_P(GraphsOfAStep, AreOneForEachShapeAndGiveTheEagerBits) {
  const auto train = [](bool graph) {
    Padded padded{fresh_context({.kernels = {.graph = graph}}), {.micro_batches = 2}};
    for (int32_t i = 0; i < 200; ++i) padded.take(i % 2 == 0 ? 4 : 12, i);
    EXPECT_EQ(padded.calls, 2 * (graph ? 2 : 200));
    std::vector<float> numbers{padded.step.finish().loss};
    append_weights(padded.parameters, numbers);
    return numbers;
  };
  EXPECT_TRUE(same_bits(train(true), train(false)));
}

TEST_P(GraphsOfAStep, AreBoundedAndTheOldestGoes) {
  Padded padded{fresh_context(), {.max_graphs = 2}};
  for (const int64_t width : {4, 5, 4, 5}) padded.take(width, 0);
  EXPECT_EQ(padded.warning(), "");
  for (const int64_t width : {4, 6, 4}) padded.take(width, 0);
  EXPECT_EQ(padded.calls, 3);
  padded.take(5, 0);
  EXPECT_EQ(padded.calls, 4);
  EXPECT_NE(padded.warning().find("more shapes than max_graphs, which is 2"), std::string::npos);
}

TEST_P(GraphsOfAStep, ShareTheirMemoryAndGiveItBack) {
  const auto reserved = [](int64_t max_graphs, int64_t first, int64_t last, int64_t stride) {
    Padded padded{fresh_context(), {.max_graphs = max_graphs}};
    for (int64_t width = first; width != last + stride; width += stride) padded.take(width, 0);
    return static_cast<double>(padded.parameters.context().memory().reserved_bytes);
  };
  const double largest = reserved(16, 512, 512, 1);
  EXPECT_LT(reserved(16, 512, 288, -32), 1.3 * largest);
  EXPECT_LT(reserved(1, 288, 512, 32), 1.3 * largest);
}

TEST_P(GraphsOfAStep, MakeWayForALargerOneIfMemoryIsShort) {
  Parameters parameters{ContextState::dry_run_of(fresh_context())};
  const Context& planned = parameters.context();
  const Tensor weight = parameters.add("weight", Tensor::zeros(planned, {}));
  const int64_t room = state_of(planned).backend->free_bytes();
  int captures = 0;
  TrainStep step{FusedAdam{parameters}, [&](const Batch& batch) {
                   ++captures;  // each row takes a tenth of the room
                   return mul(weight,
                              sum(Tensor::zeros(planned, {batch.inputs.size(), room / 40})));
                 }};
  for (const int64_t rows : {5, 6, 7, 5, 6, 7, 5, 6, 7}) step({Tensor::zeros(planned, {rows})});
  EXPECT_EQ(captures, 5);
  EXPECT_LT(planned.memory().reserved_bytes, room / 4 * 3);
}

TEST_P(GraphsOfAStep, NeverOverwriteATensorThatTheLossKeeps) {
  Parameters parameters{fresh_context()};
  const Context& own = parameters.context();
  const Tensor weight = parameters.add("weight", Tensor::full(own, {}, 1));
  Tensor kept;
  TrainStep step{Optimizer{parameters, UpdateRule::sgd(), {.lr = 0}}, [&](const Batch& batch) {
                   kept = mul(batch.inputs, weight).detach();
                   return sum(mul(batch.inputs, weight));
                 }};
  for (const int64_t size : {3, 5, 3, 3, 5}) {
    step({Tensor::full(own, {size}, static_cast<float>(size))});
    EXPECT_EQ(kept.to_floats(), std::vector<float>(size, static_cast<float>(size)));
  }
}

TEST_P(GraphsOfAStep, TellBatchesApartByNameAndTypeToo) {
  Parameters parameters{context()};
  const Tensor weight = parameters.add("weight", floats({1}));
  TrainStep step{Optimizer{parameters, UpdateRule::sgd(), {.lr = 0}},
                 [&](const Batch& batch) {
                   const Tensor x = batch.find("up") ? batch.at("up") : neg(batch.at("down"));
                   return mean(mul(mul(cast(x, DType::fp32), weight), batch.at("factor")));
                 },
                 {.micro_batches = 2}};
  const auto loss_of = [&](const char* name, const Tensor& values) {
    step({.extras = {{name, values}, {"factor", Tensor::full(context(), {}, 10)}}});
    return step.finish().loss;
  };
  EXPECT_EQ(loss_of("up", floats({1, 3})), 20);
  EXPECT_EQ(loss_of("down", floats({1, 3})), -20);
  EXPECT_EQ(loss_of("up", Tensor::from_ints(context(), {2}, {2, 4})), 30);
  EXPECT_TRUE(throws([&] { loss_of("left", floats({1, 3})); },
                     "no tensor named down in {factor: fp32, left: fp32[1]}"));
  EXPECT_TRUE(throws([&] { loss_of("targets", floats({1, 3})); }, "go in their own fields"));
}

}  // namespace
}  // namespace hs::test
