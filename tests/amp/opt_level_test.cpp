#include "src/tensor/storage.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using enum OptLevel;

HS_SUITE(OptLevels, DeviceTest, kBackends);

TEST_P(OptLevels, GiveEachPartTheTypeOfTheirRow) {
  struct Row {
    OptLevel level;
    DType matmul;
    DType stream;
    DType weights;
    bool scaled;
  };
  using enum DType;
  for (const Row row : {Row{O0, fp32, fp32, fp32, false},
                        {O1, fp16, fp32, fp32, true},
                        {O2, fp16, fp16, fp32, true},
                        {O3, fp16, fp16, fp16, false}}) {
    SCOPED_TRACE(name_of(row.level));
    Parameters parameters{context(), {Precision::fp16, row.level}};
    const Embedding tokens{parameters, "tokens", 4, 8};
    const FusedLayerNorm norm{parameters, "norm", 8};
    const Linear layer{parameters, "layer", 8, 8};
    const Autocast autocast{context(), parameters.amp()};
    const Tensor x = add(tokens(Tensor::zeros(context(), {2}, int32)), slice(tokens.weight, 0, 2));
    const Residual y = norm(x, layer(x));
    const Tensor loss = mse_loss(y.normalized, layer(y.sum));
    const Tensor scaled = GradScaler{context()}.scale(add(loss, mean(x)));
    backward(loss);

    EXPECT_EQ(layer(x).dtype(), row.matmul);
    for (const Tensor& stream : {x, y.sum, y.normalized}) EXPECT_EQ(stream.dtype(), row.stream);
    EXPECT_EQ(layer.weight.dtype(), row.weights);
    EXPECT_EQ(static_cast<bool>(shadow_of(layer.weight)), row.weights != row.matmul);
    EXPECT_EQ(GradScalerOptions::for_amp(parameters.amp()).dynamic, row.scaled);
    for (const Tensor& wide : {loss, scaled, layer.weight.grad()}) EXPECT_EQ(wide.dtype(), fp32);
  }
}

TEST_P(OptLevels, OnlyO3LosesUpdatesThatAreTooSmallForAHalf) {
  HS_NEEDS(Precision::bf16);
  const auto after_100_steps = [&](OptLevel level, float lr) {
    Parameters parameters{context(), {Precision::bf16, level}};
    const Tensor p = parameters.add("p", floats({1, 1, 1, 1, 1}));
    FusedAdam adam{parameters, {.lr = lr, .weight_decay = 0}};
    for (int i = 0; i < 100; ++i) {
      adam.zero_grad();
      backward(sum(p));
      adam.step();
    }
    return p.to_floats().back();
  };
  EXPECT_NEAR(after_100_steps(O2, 1e-4F), 0.99, 1e-5);
  EXPECT_EQ(after_100_steps(O3, 1e-4F), 1);
  EXPECT_EQ(after_100_steps(O3, 0x1p-7F), 1 - 100 * 0x1p-7F);
}

}  // namespace
}  // namespace hs::test
