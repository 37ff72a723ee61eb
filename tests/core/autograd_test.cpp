#include "tests/support/fixture.h"

namespace hs::test {
namespace {

HS_SUITE(Autograd, DeviceTest, kBackends);

TEST_P(Autograd, AGradientSharedByTwoBranchesIsNotOverwritten) {
  const Tensor x = variable(floats({1, 2}));
  const Tensor a = scale(x, 3);
  const Tensor b = scale(x, 5);
  const Tensor more_of_a = scale(a, 7);
  const Tensor dy = floats({1, 10});
  backward(add(add(a, b), more_of_a), dy);
  EXPECT_TRUE(close(x.grad(), {29, 290}, 0));
  EXPECT_TRUE(close(dy, {1, 10}, 0));
}

TEST_P(Autograd, IndependentGraphsAreDifferentiatedOneByOne) {
  const Tensor x = variable(floats({2}));
  const Tensor first = mul(x, x);
  const Tensor second = scale(x, 10);
  backward(first);
  EXPECT_TRUE(close(x.grad(), {4}, 0));
  backward(second);
  EXPECT_TRUE(close(x.grad(), {14}, 0));
  EXPECT_TRUE(throws([&] { backward(first); }, "an earlier backward has freed"));
}

TEST_P(Autograd, NoGradAndDetachCutTheGraph) {
  const Tensor x = variable(floats({2}));
  const Tensor unused = variable(floats({2}));
  Tensor constant;
  {
    const NoGrad no_grad{context()};
    constant = reshape(scale(unused, 3), {1});
    EXPECT_FALSE(reshape(x, {}).requires_grad());
  }
  EXPECT_TRUE(throws([&] { backward(constant); }, "computed under NoGrad"));
  backward(mul(mul(x, constant), x.detach()));
  EXPECT_TRUE(close(x.grad(), {12}, 0));
  EXPECT_FALSE(unused.grad());
}

TEST_P(Autograd, UsersRecordTheirOwnOps) {
  const auto sum_and_product = [](const Tensor& a, const Tensor& b) {
    return record("sum_and_product", {a, b},
                  {add(a.detach(), b.detach()), mul(a.detach(), b.detach())},
                  [a, b](const Backward& node) {
                    EXPECT_FALSE(node.gradient(0));
                    EXPECT_FALSE(node.needs(1));
                    node.accumulate(0, mul(node.gradient(1), b));
                    node.accumulate(1, mul(node.gradient(1), a));
                  });
  };
  const Tensor x = variable(floats({2, 3}));
  backward(sum(sum_and_product(scale(x, 2), floats({5, 7}))[1]));
  EXPECT_TRUE(close(x.grad(), {10, 14}, 0));
}

TEST_P(Autograd, AFailedBackwardLeavesTheContextUsable) {
  const Tensor x = variable(floats({2, 3}));
  const Tensor wrong =
      record("wrong", {x}, x, [&](const Backward& node) { node.accumulate(0, floats({1})); });
  EXPECT_TRUE(
      throws([&] { backward(sum(wrong)); }, "wrong: the gradient of input 0 has shape [1]"));
  EXPECT_TRUE(throws([&] { backward(x); }, "reduce it to one element"));
  backward(sum(x));
  EXPECT_TRUE(close(x.grad(), {1, 1}, 0));
}

TEST(DeepGraph, NeitherBackwardNorDestructionRecurses) {
  const Context context{Device::cpu()};
  const Tensor x = variable(Tensor::full(context, {}, 1));
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < 1000000; ++i) y = relu(y);
    return y;
  };
  backward(chain());
  EXPECT_EQ(x.grad().item(), 1);
  const int64_t idle = context.memory().live_tensors;
  chain();
  EXPECT_EQ(context.memory().live_tensors, idle);
}

}  // namespace
}  // namespace hs::test
