#include "src/tensor/context_state.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

struct Training {
  Training(const Context& context, Precision precision, int64_t mlp_dim)
      : parameters(context, precision),
        model(parameters,
              {.vocab_size = 16, .dim = 8, .layers = 1, .heads = 1, .mlp_dim = mlp_dim}),
        step(FusedAdam{parameters}, [this](const Batch& batch) { return model.loss(batch); }) {}

  Batch batch(int64_t rows) const {
    const Tensor ids = Tensor::zeros(parameters.context(), {rows, 8}, DType::int32);
    return {ids, ids};
  }

  std::vector<float> numbers() {
    std::vector<float> all{step.finish().loss, static_cast<float>(step.finish().step)};
    append_weights(parameters, all);
    return all;
  }

  Parameters parameters;
  TinyTransformer model;
  TrainStep step;
};

HS_SUITE(AfterOutOfMemory, DeviceTest, kBackendsAndTypes);

TEST_P(AfterOutOfMemory, ASmallerBatchGoesOnAsIfNothingHadHappened) {
  for (const bool graph : {true, false}) {
    const auto train = [&](bool overreach) {
      const Context context = fresh_context({.deterministic = true, .kernels = {.graph = graph}});
      Training training{context, precision(), 1 << 18};
      training.step(training.batch(1));
      if (overreach) {  // terabytes in the MLP
        EXPECT_TRUE(throws<OutOfMemory>([&] { training.step(training.batch(1 << 18)); },
                                        "try a smaller batch"));
      }
      training.step(training.batch(1));
      training.step(training.batch(2));
      return std::pair{training.numbers(), context.memory().live_tensors};
    };
    const auto [numbers, live] = train(false);
    const auto [numbers_after, live_after] = train(true);
    EXPECT_TRUE(same_bits(numbers_after, numbers));
    EXPECT_EQ(live_after, live);
  }
}

TEST_P(AfterOutOfMemory, AtAnyAllocationOfAStepTheNextIsRight) {
  const ContextOptions options{.deterministic = true, .kernels = {.graph = false}};
  Training undisturbed{fresh_context(options), precision(), 16};
  const Batch undisturbed_batch = undisturbed.batch(2);
  undisturbed.step(undisturbed_batch);

  const Context context = fresh_context(options);
  Training training{context, precision(), 16};
  const Batch batch = training.batch(2);
  ContextState& state = state_of(context);
  int failures = 0;
  for (bool done = false; !done;) {
    state.allocator.override_with([&state, left = failures](int64_t bytes) mutable {
      if (left-- <= 0) throw OutOfMemory{"none is left"};
      return state.backend->allocate(bytes + 1);
    });
    done = !throws<OutOfMemory>([&] { training.step(batch); }, "none is left");
    failures += done ? 0 : 1;
  }
  state.allocator.override_with(nullptr);
  EXPECT_GT(failures, 20);
  EXPECT_TRUE(same_bits(training.numbers(), undisturbed.numbers()));
  EXPECT_EQ(context.memory().live_tensors, undisturbed.parameters.context().memory().live_tensors);
}

}  // namespace
}  // namespace hs::test
