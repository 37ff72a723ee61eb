#include "tests/support/compare.h"

namespace hs::test {
namespace {

class BadArguments : public testing::Test {
 protected:
  Tensor of(const Shape& shape, DType dtype = DType::fp32) const {
    return Tensor::zeros(context_, shape, dtype);
  }

 private:
  Context context_{Device::cpu(), {.log = nullptr}};
};

TEST_F(BadArguments, ShapesAreNamed) {
  EXPECT_TRUE(throws([&] { layer_norm(of({2, 256}), of({128})); },
                     "layer_norm: weight has shape [128], but the last dimension of x is 256"));
  EXPECT_TRUE(throws([&] { add_rms_norm(of({2, 4}), of({4})); }, "rms_norm: branch has shape [4]"));
  EXPECT_TRUE(throws([&] { linear(of({2, 3}), of({4, 5})); }, "linear: weight has shape [4, 5]"));
  EXPECT_TRUE(
      throws([&] { linear(of({2, 3}), of({4, 3}), of({3})); }, "linear: bias has shape [3]"));
  EXPECT_TRUE(
      throws([&] { matmul(of({2, 3}), of({4, 5})); }, "matmul: cannot multiply [2, 3] by [4, 5]"));
  EXPECT_TRUE(throws([&] { matmul(of({2, 2, 3}), of({3, 3, 5})); }, "leading sizes"));
  EXPECT_TRUE(throws([&] { sub(of({2, 3}), of({2})); }, "sub: shapes [2, 3] and [2]"));
  EXPECT_TRUE(throws([&] { attention(of({1, 2, 10}), {.heads = 2}); },
                     "attention: qkv has shape [1, 2, 10]"));
  EXPECT_TRUE(
      throws([&] { cross_entropy(of({2, 3}), of({3}, DType::int32)); }, "targets has shape [3]"));
  EXPECT_TRUE(
      throws([&] { mse_loss(of({2, 1}), of({2})); }, "mse_loss: the prediction has shape [2, 1]"));
  EXPECT_TRUE(
      throws([&] { reshape(of({2, 3}), {4, -1}); }, "reshape: cannot view [2, 3] as [4, -1]"));
  EXPECT_TRUE(throws([&] { slice(of({2}), 1, 3); }, "slice: rows 1 to 3"));
  EXPECT_TRUE(throws([&] { sum(of({2}), 1); }, "sum: shape [2] has no axis 1"));
  EXPECT_TRUE(throws([&] { softmax(of({})); }, "softmax: needs a last dimension"));
  EXPECT_TRUE(throws([&] { of({-2}); }, "negative size"));
  EXPECT_TRUE(throws([&] { of({1L << 40, 1L << 40}); }, "too large"));
}

TEST_F(BadArguments, TypesAreNamed) {
  EXPECT_TRUE(throws([&] { linear(of({2, 3}, DType::fp16), of({4, 3})); },
                     "fp16 and fp32; cast one, or use Autocast"));
  EXPECT_TRUE(throws([&] { gelu(of({2}, DType::int32)); }, "gelu: needs floating-point inputs"));
  EXPECT_TRUE(
      throws([&] { embedding(of({2}), of({4, 3})); }, "embedding: ids must be an int32 tensor"));

  EXPECT_TRUE(throws([&] { dropout(of({2}), 1); }, "dropout: the dropout rate is 1"));
  EXPECT_TRUE(throws([&] { relu({}); }, "relu: an input is missing"));
}

TEST_F(BadArguments, ContextsDoNotMix) {
  const Tensor other = Tensor::zeros(Context{Device::cpu()}, {2});
  EXPECT_TRUE(throws([&] { add(of({2}), other); }, "add: the inputs are of different contexts"));
}

}  // namespace
}  // namespace hs::test
