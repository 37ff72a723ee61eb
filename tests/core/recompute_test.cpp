#include "tests/support/fixture.h"

namespace hs::test {
namespace {

struct Outcome {
  std::vector<float> weights;
  int64_t peak_bytes;
};

class RecomputeTest : public DeviceTest {
 protected:
  static Outcome train(const Tokens& tokens, bool recompute, bool graph) {
    const Context context = fresh_context({.deterministic = true, .kernels = {.graph = graph}});
    Parameters parameters{context, precision()};
    const TinyTransformer model{parameters,
                                {.vocab_size = 16,
                                 .dim = 16,
                                 .layers = 8,
                                 .heads = 2,
                                 .dropout = 0.2F,
                                 .recompute = recompute}};
    // Then nothing that goes into the first block needs a gradient, but its weights still do.
    parameters.freeze("tokens");
    parameters.freeze("positions");
    TrainStep step{FusedAdam{parameters}, [&](const Batch& batch) { return model.loss(batch); }};
    TokenBatches batches{context, tokens, {.batch_size = 8, .seq_len = 128}};
    for (int i = 0; i < 3; ++i) step(batches.next());
    step.finish();
    Outcome outcome{.peak_bytes = context.memory().peak_bytes};
    append_weights(parameters, outcome.weights);
    return outcome;
  }
};

HS_SUITE(Recompute, RecomputeTest, kBackendsAndTypes);

TEST_P(Recompute, GivesTheSameBitsInLessMemory) {
  const Tokens tokens{random_ids(4000, 16)};
  const Outcome plain = train(tokens, false, true);
  for (const bool graph : {true, false}) {
    const Outcome recomputed = train(tokens, true, graph);
    EXPECT_TRUE(same_bits(recomputed.weights, plain.weights));
    EXPECT_LT(recomputed.peak_bytes, plain.peak_bytes);
  }
}

TEST_P(Recompute, NestsAndPassesTensorsThroughOrLeavesThemUnused) {
  const Tensor x = variable(floats({3}, dtype()));
  const Tensor doubled = scale(x, 2);
  int calls = 0;
  const std::vector<Tensor> results = recompute(context(), [&calls, doubled] {
    ++calls;
    const Tensor square =
        recompute(doubled.context(), [doubled] { return std::vector{mul(doubled, doubled)}; })[0];
    return std::vector{square, doubled, scale(doubled, 100)};
  });
  backward(add(add(results[0], results[1]), doubled));
  EXPECT_EQ(x.grad().item(), 8 * 3 + 2 + 2);
  EXPECT_EQ(calls, 2);
}

TEST_P(Recompute, SavesNothingUnderNoGrad) {
  const Tensor x = variable(floats({3}, dtype()));
  const NoGrad no_grad{context()};
  EXPECT_FALSE(recompute(context(), [x] { return std::vector{mul(x, x)}; })[0].requires_grad());
}

}  // namespace
}  // namespace hs::test
