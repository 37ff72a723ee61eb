#include "src/autograd/gradient_loans.h"

#include "src/nn/parameter_store.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

struct Outcome {
  std::vector<float> gradients;
  int64_t bytes_after_forward = 0;
};

class GradientLoansTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && device().is_cuda() && !is_hopper()) GTEST_SKIP() << "no op borrows here";
  }

  static Amp amp() { return {precision(), OptLevel::O1, {.small_layers = true}}; }

  /// What an MLP borrows at least, for each hidden value. Hopper's FP8 kernels keep 8-bit slopes.
  static int64_t bytes_of_slope() {
    return device().is_cuda() && precision() == Precision::fp8 ? 1 : 2;
  }

  static FeedForward add_mlp(Parameters& parameters, int64_t dim, int64_t width, int64_t parts) {
    const std::string name = std::to_string(parameters.all().size());
    const Linear up{parameters, name + ".up", dim, parts * width};
    const Linear down{parameters, name + ".down", width, dim};
    return {up.weight, up.bias, down.weight, down.bias};
  }

  /// Goes through four MLPs in the given order.
  static Outcome differentiate(const std::vector<int>& order, Activation activation, bool lends) {
    const Context context = fresh_context({.seed = 5, .deterministic = true});
    Parameters parameters{context, amp()};
    std::vector<FeedForward> mlps(4);
    const int64_t parts = activation == Activation::swiglu ? 2 : 1;
    for (FeedForward& mlp : mlps) mlp = add_mlp(parameters, 128, 256, parts);
    ParameterStore& store = ParameterStore::of(parameters);
    store.pack();
    Tensor x = randn(context, {144, 128});

    const GradientLoans loans{context, lends ? store.lendable_gradients() : std::vector<Tensor>{},
                              1};
    const Autocast autocast{context, amp()};
    for (const int i : order) x = add(x, feed_forward(x, mlps[i], activation));
    Outcome outcome{.bytes_after_forward = context.memory().live_bytes};
    backward(sum(mul(x, x)));
    for (const auto& [name, weight] : parameters.all()) {
      if (!weight.grad()) continue;
      std::ranges::copy(weight.grad().to_floats(), std::back_inserter(outcome.gradients));
    }
    return outcome;
  }
};

HS_SUITE(Loans, GradientLoansTest,
         (std::vector<TestTarget>{{Device::cpu(), Precision::fp8},
                                  {Device::cuda(), Precision::fp8},
                                  {Device::cuda(), Precision::fp16},
                                  {Device::cuda(), Precision::bf16}}));

TEST_P(Loans, SaveMemoryAndChangeNoBitInAnyOrderOfLayers) {
  const std::vector<std::vector<int>> orders{
      {0, 1, 2, 3}, {3, 2, 1, 0}, {0, 1, 2, 0, 1, 2}, {2, 3}};
  for (const Activation activation : {Activation::gelu, Activation::swiglu}) {
    for (const std::vector<int>& order : orders) {
      SCOPED_TRACE(testing::PrintToString(order));
      const Outcome plain = differentiate(order, activation, false);
      const Outcome lent = differentiate(order, activation, true);
      EXPECT_TRUE(same_bits(lent.gradients, plain.gradients));
      EXPECT_GE(plain.bytes_after_forward - lent.bytes_after_forward,
                bytes_of_slope() * 2 * 144 * 256);
    }
  }
}

TEST_P(Loans, AStepLendsNoGradientThatTheProgramHolds) {
  const auto peak_of_step = [](bool holds) {
    const Context context = fresh_context();
    Parameters parameters{context, amp()};
    const Tensor lender = parameters.add("lender", Tensor::zeros(context, {1 << 12, 1 << 12}));
    const FeedForward mlp = add_mlp(parameters, 16, 4096, 1);
    const Optimizer optimizer{parameters, UpdateRule::sgd()};
    backward(sum(lender));
    const Tensor held = holds ? lender.grad() : Tensor{};
    TrainStep step{optimizer, [&](const Batch& batch) {
                     return mean(feed_forward(batch.inputs, mlp, Activation::relu));
                   }};
    step({randn(context, {GradientLoans::kLeastBytes / 4096 / bytes_of_slope(), 16})});
    step.finish();
    if (held) {
      EXPECT_EQ(sum(held).item(), 1 << 24);
    }
    return context.memory().peak_bytes;
  };
  EXPECT_LE(peak_of_step(false), peak_of_step(true) - GradientLoans::kLeastBytes);
}

}  // namespace
}  // namespace hs::test
