#include "src/tensor/storage.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

HS_SUITE(Autocasting, DeviceTest, kBackendsAndTypes);

TEST_P(Autocasting, FollowsThePolicy) {
  const Autocast autocast{context(), precision()};
  const Tensor wide = random({1, 24, 24});
  const Tensor half = linear(wide, random({24, 24}), random({24}));
  for (const Tensor& y :
       {half, matmul(wide, half), attention(wide, {.heads = 1}), gelu(half), dropout(half, 0.5F),
        add(half, half), layer_norm(wide, {}, {}, {.feeds_matmul = true})}) {
    EXPECT_EQ(y.dtype(), dtype());
  }
  for (const Tensor& y : {softmax(half), sum(half), mean(half), layer_norm(half), rms_norm(half),
                          mse_loss(half, half), add(wide, half), mul(half, wide), relu(wide),
                          add_layer_norm(wide, half, {}, {}, {.feeds_matmul = true}).sum}) {
    EXPECT_EQ(y.dtype(), DType::fp32);
  }
}

TEST_P(Autocasting, ScopesNest) {
  const Tensor x = random({2, 2});
  const Autocast outer{context(), precision()};
  {
    const Autocast inner{context(), Precision::fp32};
    EXPECT_EQ(matmul(x, x).dtype(), DType::fp32);
  }
  EXPECT_EQ(matmul(x, x).dtype(), dtype());
}

TEST_P(Autocasting, WeightGradientsAreNotRoundedToHalf) {
  Parameters parameters{context(), precision()};
  const Linear layer{parameters, "layer", 8, 8};
  const Autocast autocast{context(), precision()};
  backward(sum(layer(Tensor::full(context(), {4099, 8}, 1))));
  EXPECT_TRUE(close(layer.weight.grad(), std::vector<double>(64, 4099), 0));
  EXPECT_TRUE(close(layer.bias.grad(), std::vector<double>(8, 4099), 0));
}

TEST_P(Autocasting, HalfWeightsAreNeverStale) {
  Parameters parameters{context(), precision()};
  const Tensor weight = parameters.add("weight", Tensor::full(context(), {1, 1}, 2));
  FusedAdam adam{parameters, {.lr = 0.5F, .weight_decay = 0}};
  const Tensor x = floats({1});
  const Autocast autocast{context(), precision()};
  {
    const NoGrad no_grad{context()};
    EXPECT_EQ(linear(x, weight).item(), 2);
  }
  backward(linear(x, weight));
  EXPECT_TRUE(close(weight.grad(), {1}, 0));
  adam.step();
  EXPECT_TRUE(close(linear(x, weight), {1.5}, 1e-6));
  reshape(weight.detach(), {1}).copy_from(floats({7}));  // as loading a checkpoint would
  EXPECT_EQ(linear(x, weight).item(), 7);
}

TEST_P(Autocasting, ConvertsWhatHasNoShadowOfItsType) {
  HS_NEEDS(Precision::bf16);
  Parameters parameters{context(), Precision::bf16};
  const Tensor weight = parameters.add("weight", Tensor::full(context(), {1, 1}, 3));
  const Tensor x = variable(floats({2}, DType::fp16));
  const Autocast autocast{context(), precision()};
  backward(linear(is_half(dtype()) ? x : cast(x, DType::fp32), weight));
  EXPECT_TRUE(close(weight.grad(), {2}, 0));
  EXPECT_TRUE(close(x.grad(), {3}, 0));
}

TEST_P(Autocasting, OnlyFp16Overflows) {
  const Tensor x = Tensor::full(context(), {1, 1}, 256);
  const Autocast autocast{context(), precision()};
  EXPECT_EQ(matmul(x, x).item(), precision() == Precision::fp16 ? INFINITY : 65536);
}

}  // namespace
}  // namespace hs::test
