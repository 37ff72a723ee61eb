#include "src/autograd/recomputed_blocks.h"

#include <cmath>

#include "src/autograd/gradient_loans.h"
#include "src/nn/parameter_store.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

constexpr int64_t kBlocks = 6;
constexpr int64_t kWidth = 512;

class WaitingInputsTest : public DeviceTest {
 protected:
  struct Result {
    std::vector<float> gradients;
    int64_t bytes_after_forward = 0;
  };

  /// A block's input is a stream in fp32 and a branch in the compute type.
  static Result differentiate(int64_t rows, RecomputedBlocks::Thresholds thresholds,
                              bool in_a_graph) {
    const Context context = fresh_context({.seed = 5, .deterministic = true});
    Parameters parameters{context, precision()};
    std::vector<Linear> layers;
    while (layers.size() < kBlocks)
      layers.emplace_back(parameters, std::to_string(layers.size()), kWidth, kWidth);
    ParameterStore& store = ParameterStore::of(parameters);
    store.pack();
    const Tensor x = randn(context, {rows, kWidth});

    Result result;
    const auto work = [&] {
      const GradientLoans loans{context, store.lendable_gradients()};
      const Autocast autocast{context, precision()};
      RecomputedBlocks blocks{context, thresholds};
      std::vector<Tensor> state{x, {}};
      for (const Linear& layer : layers) {
        state = blocks.run(std::move(state), [layer](const std::vector<Tensor>& input) {
          const Tensor stream = input[1] ? add(input[0], dropout(input[1], 0.1F)) : input[0];
          return std::vector{scale(stream, 0.9F), layer(gelu(stream))};
        });
      }
      result.bytes_after_forward = context.memory().live_bytes;
      backward(mean(mul(state[0], state[1])));
    };
    in_a_graph ? Graph{context, work}.replay() : work();
    for (const auto& [name, weight] : parameters.all()) {
      std::ranges::copy(weight.grad().to_floats(), std::back_inserter(result.gradients));
    }
    return result;
  }
};

HS_SUITE(WaitingInputs, WaitingInputsTest, kBackendsAndTypes);

TEST_P(WaitingInputs, LeaveTheDeviceOrLieInGradientsAndChangeNoBit) {
  constexpr double kNever = HUGE_VAL;
  // With many rows the gradients hold only some, and must give them back before they are used.
  for (const int64_t rows : {32, 600}) {
    const int64_t stream_bytes = 4 * rows * kWidth;
    const Result plain = differentiate(rows, {kNever, kNever}, false);
    for (const bool in_a_graph : {false, true}) {
      const auto saved_by = [&](RecomputedBlocks::Thresholds thresholds) {
        const Result moved = differentiate(rows, thresholds, in_a_graph);
        EXPECT_TRUE(same_bits(moved.gradients, plain.gradients));
        return plain.bytes_after_forward - moved.bytes_after_forward;
      };
      EXPECT_GE(saved_by({0, kNever}), stream_bytes);
      EXPECT_GE(saved_by({kNever, 0}), (kBlocks - 2) * stream_bytes);
      EXPECT_GE(saved_by({0, 0}), (kBlocks - 2) * stream_bytes);
    }
  }
}

}  // namespace
}  // namespace hs::test
