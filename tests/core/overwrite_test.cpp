// A tensor that backward needs must not have changed since the forward pass.
#include "src/runtime/overwrite_log.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

constexpr const char* kOverwritten = "that was overwritten after the forward pass";

HS_SUITE(Overwriting, DeviceTest, kBackends);

TEST_P(Overwriting, ASavedInputIsAnError) {
  const Tensor buffer = floats({1});
  const Tensor w = variable(reshape(floats({2}), {1, 1}));
  const Tensor a = linear(buffer, w);
  buffer.copy_from(floats({10}));
  const Tensor b = linear(buffer, w);
  EXPECT_TRUE(throws([&] { backward(add(a, b)); }, "linear: backward needs a tensor of shape [1]"));
}

TEST_P(Overwriting, IdsTargetsMasksAndAliasesAreWatchedToo) {
  const Tensor table = variable(random({3, 4}));
  const Tensor ids = Tensor::from_ints(context(), {2}, {0, 1});
  const Tensor factors = random({4});
  const Tensor alias = Tensor::wrap(context(), factors.data(), {2, 2});
  const auto fails = [](const Tensor& result, const Tensor& overwritten) {
    overwritten.copy_from(
        Tensor::zeros(result.context(), overwritten.shape(), overwritten.dtype()));
    return throws([&] { backward(sum(result)); }, kOverwritten);
  };
  EXPECT_TRUE(fails(embedding(ids, table), ids));
  EXPECT_TRUE(fails(cross_entropy(slice(table, 0, 2), ids), ids));
  EXPECT_TRUE(fails(where(factors, table, 0), slice(factors, 3, 4)));
  EXPECT_TRUE(fails(mul(table, factors), alias));
  EXPECT_TRUE(
      fails(recompute(context(), [=] { return std::vector{add(table, factors)}; })[0], factors));
  const auto own_backward = [factors](const Backward& node) {
    node.accumulate(0, mul(node.gradient(), factors));
  };
  EXPECT_TRUE(fails(record("own", {table}, table, own_backward), factors));
}

TEST_P(Overwriting, AStepBeforeBackwardIsAnErrorEagerOrReplayed) {
  for (const Precision precision : {Precision::fp32, any_half()}) {
    Parameters parameters{context(), precision};
    const Linear layer{parameters, "layer", 8, 8};
    FusedAdam adam{parameters};
    const Tensor x = variable(random({2, 8}));
    const auto loss = [&](const Batch& /*batch*/) {
      const Autocast autocast{context(), precision};
      return sum(layer(x));
    };
    backward(loss({}));
    Tensor pending = loss({});
    adam.step();
    EXPECT_TRUE(throws([&] { backward(pending); }, kOverwritten));

    TrainStep step{adam, loss};
    step({});
    pending = loss({});
    step({});
    EXPECT_TRUE(throws([&] { backward(pending); }, kOverwritten));
  }
}

TEST_P(Overwriting, WhatBackwardDoesNotReadMayChange) {
  const Tensor ring = floats({1, 0});
  const Tensor w = variable(floats({2}));
  const Tensor seed = floats({0});
  const Tensor shift = floats({5});
  const Tensor a = add(mul(slice(ring, 0, 1), w), shift);
  slice(ring, 1, 2).copy_from(floats({10}));
  const Tensor total = add(add(a, mul(slice(ring, 1, 2), w)), a);
  shift.copy_from(floats({7}));
  w.copy_from(floats({3}));  // only the other factor's gradient would read it
  seed.copy_from(floats({1}));
  backward(total, seed);
  EXPECT_EQ(w.grad().item(), 12);
}

TEST_P(Overwriting, AForwardGraphMayBeFedAndReplayedBeforeBackward) {
  const Tensor input = floats({0});
  const Tensor w = variable(floats({2}));
  Tensor y;
  const Graph forward{context(), [&] { y = mul(input, w); }};
  input.copy_from(floats({6}));
  forward.replay();
  backward(y);
  EXPECT_EQ(w.grad().item(), 6);
}

TEST(OverwriteLog, AgreesWithATimeForEachByte) {
  constexpr uintptr_t kSize = 40;
  OverwriteLog log;
  const auto watch = log.watch();
  std::array<int64_t, kSize> times{};
  std::mt19937 random{5};
  const auto any_range = [&] {
    const uintptr_t begin = random() % kSize;
    return ByteRange{begin, begin + random() % (kSize - begin + 1)};
  };
  for (int i = 0; i < 2000; ++i) {
    const ByteRange changed = any_range();
    const bool forgets = random() % 3 == 0;
    forgets ? log.forget(changed) : log.note(changed);
    std::fill(times.begin() + changed.begin, times.begin() + changed.end, forgets ? 0 : log.now());

    const ByteRange asked = any_range();
    const int64_t after = std::max<int64_t>(0, log.now() - static_cast<int64_t>(random() % 6));
    ASSERT_EQ(log.was_overwritten(asked, after, log.now()),
              std::any_of(times.begin() + asked.begin, times.begin() + asked.end,
                          [&](int64_t time) { return time > after; }));
  }
}

}  // namespace
}  // namespace hs::test
