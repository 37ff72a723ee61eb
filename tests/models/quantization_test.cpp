#include "src/tensor/encoded.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

TransformerConfig quantizable(int64_t dim, int64_t layers) {
  return {.vocab_size = 64,
          .dim = dim,
          .layers = layers,
          .heads = 2,
          .mlp_dim = 2 * dim,
          .norm = NormKind::rmsnorm,
          .activation = Activation::swiglu,
          .position = Position::rope,
          .bias = false};
}

class QuantizationTest : public DeviceTest {
 protected:
  /// The loss of a model with adapters, and then their gradients.
  std::vector<float> differentiate(FrozenType type, bool stores_codes) const {
    const Context own = fresh_context({.seed = 2, .deterministic = true});
    Parameters parameters{own, precision()};
    const auto model = make_model(parameters, quantizable(64, 2), LoraOptions{.rank = 4});
    for (const auto& [name, weight] : parameters.all()) {
      if (weight.requires_grad()) weight.copy_from(randn(own, weight.shape(), 0.05F));
    }
    if (stores_codes) {
      EXPECT_EQ(quantize_frozen(parameters, type), 8);
    } else {
      round_as_quantized(parameters, type);
    }
    const FusedAdam adam{parameters};
    std::vector<int32_t> ids(160);
    for (int32_t i = 0; i < 160; ++i) ids[i] = i * i % 64;
    const Tensor tokens = Tensor::from_ints(own, {4, 40}, ids);
    const Autocast autocast{own, precision()};
    const Tensor loss = model->loss({tokens, tokens});
    backward(scale(loss, 256));
    std::vector numbers{loss.item()};
    for (const auto& [name, weight] : parameters.all()) {
      if (weight.grad()) std::ranges::copy(weight.grad().to_floats(), std::back_inserter(numbers));
    }
    return numbers;
  }
};

HS_SUITE(Quantization, QuantizationTest, kBackendsAndTypes);

TEST_P(Quantization, AModelComputesWhatOneWithTheDecodedWeightsDoes) {
  const std::vector<float> unrounded = differentiate(FrozenType::automatic, false);
  for (const FrozenType type : {FrozenType::int8, FrozenType::nf4}) {
    const std::vector<float> quantized = differentiate(type, true);
    EXPECT_TRUE(same_bits(quantized, differentiate(type, false)));
    EXPECT_FALSE(same_bits(quantized, unrounded));
  }
}

TEST_P(Quantization, ALayerCannotBeTrainedAfterwards) {
  Parameters parameters{context(), precision()};
  make_model(parameters, quantizable(64, 1), LoraOptions{});
  quantize_frozen(parameters, FrozenType::nf4);
  EXPECT_TRUE(
      throws([&] { parameters.unfreeze("blocks"); }, "is quantized, so it cannot be trained"));
}

TEST_P(Quantization, LoadingHoldsTheModelOnceInItsFinalType) {
  const ScratchFolder folder;
  const TransformerConfig config = quantizable(512, 3);
  Parameters original{Context{Device::cpu()}};
  const TinyTransformer written{original, config};
  export_to_hugging_face(folder.path() / "base", original, config);

  const auto count = static_cast<double>(original.count());
  for (const auto& [type, bytes] :
       {std::pair{FrozenType::automatic, static_cast<double>(size_of(dtype()))},
        {FrozenType::int8, 8.5 / 8},
        {FrozenType::nf4, 4.25 / 8}}) {
    const Context own = fresh_context();
    Parameters parameters{own, precision()};
    const SavedModel saved{folder.path() / "base"};
    saved.load(parameters, saved.config(), LoraOptions{.rank = 1},
               [&, type = type] { quantize_frozen(parameters, type); });
    const FusedAdam adam{parameters};
    const int64_t live = own.memory().live_bytes;
    EXPECT_NEAR(static_cast<double>(live), count * bytes, 600'000);
    EXPECT_LE(own.memory().peak_bytes, live + (4 * kPieceSize) + 100'000);
  }
}

}  // namespace
}  // namespace hs::test
