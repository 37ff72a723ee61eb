#include "tests/support/fixture.h"

namespace hs::test {
namespace {

HS_SUITE(Graphs, DeviceTest, kBackends);

TEST_P(Graphs, CaptureRunsNothingAndReplayReadsNewInputs) {
  const Tensor step = floats({1, 2});
  const Tensor total = floats({0, 0});
  const Graph graph{context(), [&] { total.copy_from(add(total, step)); }};
  EXPECT_TRUE(close(total, {0, 0}, 0));
  graph.replay();
  step.copy_from(floats({10, 20}));
  graph.replay();
  EXPECT_TRUE(close(total, {11, 22}, 0));
}

TEST_P(Graphs, OwnTheirMemory) {
  const Context context = fresh_context();
  Tensor y;
  const MemoryStats before = context.memory();
  {
    Tensor x = Tensor::full(context, {1000}, 1);
    const Graph graph{context, [&] { y = sum(scale(scale(x, 2), 3)); }};
    x = {};
    std::vector<Tensor> bystanders(8);
    for (Tensor& bystander : bystanders) bystander = Tensor::full(context, {1000}, 7);
    graph.replay();
    for (const Tensor& bystander : bystanders) EXPECT_EQ(sum(bystander).item(), 7000);
  }
  EXPECT_EQ(y.item(), 6000);
  y = {};
  EXPECT_EQ(context.memory().live_bytes, before.live_bytes);
  EXPECT_EQ(context.memory().reserved_bytes, before.reserved_bytes);
}

TEST_P(Graphs, TheHostCannotTakePart) {
  const Tensor x = floats({1});
  const auto capturing = [&](const std::function<void()>& work) {
    return [this, work] { Graph{context(), work}; };
  };
  EXPECT_TRUE(throws<Error>(capturing([&] { x.item(); }), "reading values on the host"));
  EXPECT_TRUE(throws<Error>(capturing([&] { floats({2}); }), "copying values from the host"));
  EXPECT_TRUE(throws<Error>(capturing([&] { context().synchronize(); }), "waiting for the device"));
  EXPECT_TRUE(throws<Error>(capturing(capturing([] {})), "capturing another graph"));
  EXPECT_EQ(scale(x, 2).item(), 2);
}

TEST_P(Graphs, ReplaysDrawTheRandomNumbersOfEagerCalls) {
  const Tensor x = Tensor::full(context(), {500}, 1);
  Tensor y;
  const Graph graph{context(), [&] { y = dropout(x, 0.5F); }};
  std::vector<std::vector<float>> replayed;
  for (int i = 0; i < 3; ++i) {
    graph.replay();
    replayed.push_back(y.to_floats());
  }
  EXPECT_NE(replayed[0], replayed[1]);
  context().set_seed(0);
  for (const auto& expected : replayed) EXPECT_EQ(dropout(x, 0.5F).to_floats(), expected);
}

TEST_P(Graphs, AReplayedBackwardLeavesGradientsForAnEagerStep) {
  Parameters parameters{context()};
  const Tensor p = parameters.add("p", floats({1}));
  FusedAdam adam{parameters, {.lr = 0.25F}};
  const Graph graph{context(), [&] { backward(sum(p)); }};
  for (int i = 0; i < 2; ++i) {
    adam.zero_grad();
    graph.replay();
    adam.step();
  }
  EXPECT_TRUE(close(p, {0.5}, 1e-6));
}

TEST_P(Graphs, ParametersDoNotMoveFromUnderOne) {
  Parameters parameters{context()};
  const Tensor p = parameters.add("p", floats({1}));
  const Graph graph{context(), [&] { sum(p); }};
  EXPECT_TRUE(throws([&] { FusedAdam{parameters}; }, "make the optimizer before capturing"));
}

}  // namespace
}  // namespace hs::test
