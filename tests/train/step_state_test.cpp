#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

/// A training program with dropout, a schedule and a growing loss scale. Step 4 overflows, and the
/// head is frozen until step 7, so its count of updates is its own.
struct Trainer {
  Trainer(const Context& context, Amp amp, const Tokens& tokens, std::vector<float>& numbers,
          int64_t dim = 16)
      : parameters(context, amp),
        model(parameters, {.vocab_size = 20, .dim = dim, .layers = 1, .heads = 2, .dropout = 0.1F}),
        sabotage(Tensor::full(context, {}, 1)),
        batches(context, tokens, {.batch_size = 4, .seq_len = 8}),
        step(FusedAdam{parameters, {.lr = 1e-2F, .schedule = {Schedule::Kind::cosine, 3, 20}}},
             [this](const Batch& batch) { return mul(model.loss(batch), sabotage); },
             {.scaler = GradScalerOptions{.init_scale = 64, .growth_interval = 4},
              .on_step = [&numbers](const StepMetrics& m) {
                numbers.insert(numbers.end(), {static_cast<float>(m.step), m.loss, m.lr,
                                               m.loss_scale, m.skipped ? -1 : m.grad_norm});
              }}) {}

  void train(int first, int last) {
    for (int i = first; i <= last; ++i) {
      i < 7 ? parameters.freeze("head") : parameters.unfreeze("head");
      sabotage.copy_from(Tensor::full(parameters.context(), {}, i == 4 ? 0x1p126F : 1));
      step(batches.next());
    }
    step.finish();
  }

  Parameters parameters;
  TinyTransformer model;
  Tensor sabotage;
  TokenBatches batches;
  TrainStep step;
};

HS_SUITE(StepState, DeviceTest, kBackendsAndTypes);

TEST_P(StepState, TenStepsAndTenMoreGiveTheBitsOfTwenty) {
  const Tokens tokens{random_ids(200, 20)};
  const ScratchFolder folder;
  for (const OptLevel level : {OptLevel::O1, OptLevel::O3}) {
    const Amp amp{precision(), level};
    std::vector<float> undisturbed;
    Trainer whole{fresh_context({.deterministic = true}), amp, tokens, undisturbed};
    whole.train(1, 20);
    append_weights(whole.parameters, undisturbed);
    ASSERT_EQ(undisturbed.at(4 * 5 - 1), -1);

    std::vector<float> resumed;
    Trainer first{fresh_context({.deterministic = true}), amp, tokens, resumed};
    first.train(1, 10);
    save_safetensors(folder.path() / "weights", first.parameters.all());
    first.step.save_state(folder.path() / "state");

    Trainer second{fresh_context({.seed = 99, .deterministic = true}), amp, tokens, resumed};
    SafetensorsFile{folder.path() / "weights"}.read_into(second.parameters.all());
    second.step.load_state(folder.path() / "state");
    second.batches.seek(first.batches.position());
    second.train(11, 20);
    append_weights(second.parameters, resumed);
    EXPECT_TRUE(same_bits(resumed, undisturbed)) << name_of(level);

    Trainer wider{context(), amp, tokens, resumed, 32};
    EXPECT_TRUE(throws([&] { wider.step.load_state(folder.path() / "state"); },
                       "but the model needs [20, 32]"));
    EXPECT_TRUE(throws([&] { wider.step.load_state(folder.path() / "weights"); },
                       "not a TrainStep's state"));
  }
}

}  // namespace
}  // namespace hs::test
