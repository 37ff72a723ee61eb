#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Ints = std::vector<int32_t>;

HS_SUITE(Packing, DeviceTest, kBackends);

TEST_P(Packing, PackedOrPaddedRecordsGiveTheLossAndGradientsOfSeparateOnes) {
  constexpr int32_t kNone = kIgnoredTarget;
  for (const Position position : {Position::learned, Position::rope}) {
    Parameters parameters{context()};
    const TinyTransformer model{parameters,
                                {.vocab_size = 7,
                                 .dim = 16,
                                 .layers = 2,
                                 .heads = 2,
                                 .position = position,
                                 .causal = position == Position::rope,
                                 .recompute = true}};
    const auto rows = [&](int64_t count, const Ints& values) {
      return Tensor::from_ints(context(), {count, std::ssize(values) / count}, values);
    };
    const auto outcome = [&](const Tensor& loss) {
      parameters.zero_grad();
      backward(loss);
      std::vector<Tensor> all{reshape(loss, {1})};
      for (const auto& [name, weight] : parameters.all())
        all.push_back(reshape(weight.grad(), {-1}));
      return concat(all).to_floats();
    };
    const std::vector<float> apart =
        outcome(add(scale(model.loss({rows(1, {1, 2, 3}), rows(1, {2, 3, kNone})}), 2.0F / 3),
                    scale(model.loss({rows(1, {4, 5}), rows(1, {5, kNone})}), 1.0F / 3)));
    const Batch packed{
        rows(1, {1, 2, 3, 4, 5}),
        rows(1, {2, 3, kNone, 5, kNone}),
        {{"positions", rows(1, {0, 1, 2, 0, 1})}, {"documents", rows(1, {0, 0, 0, 1, 1})}}};
    const Batch padded{rows(2, {1, 2, 3, 4, 5, 6}),
                       rows(2, {2, 3, kNone, 5, kNone, kNone}),
                       {{"lengths", Tensor::from_ints(context(), {2}, {3, 2})}}};
    for (const Batch& batch : {packed, padded}) {
      EXPECT_TRUE(close(outcome(model.loss(batch)), {apart.begin(), apart.end()}, 1e-5));
    }
  }
}

}  // namespace
}  // namespace hs::test
