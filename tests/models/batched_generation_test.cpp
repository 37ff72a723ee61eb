// Many prompts at once get what each would get alone from a model with no cache.
#include <algorithm>
#include <set>

#include "src/generation/page_pool.h"
#include "tests/support/encoder_shapes.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Texts = std::vector<TokenIds>;

class BatchedGenerationTest : public DeviceTest {
 protected:
  static constexpr int32_t kWords = 29;

  static TransformerConfig decoder_config() {
    return {.vocab_size = kWords,
            .dim = 64,
            .layers = 2,
            .heads = 4,
            .kv_heads = 2,
            .mlp_dim = 64,
            .norm = NormKind::rmsnorm,
            .activation = Activation::swiglu,
            .position = Position::rope,
            .max_seq_len = 400,
            .bias = false,
            .qk_norm = true};
  }

  static TransformerConfig t5_config() {
    TransformerConfig config = small_flan_t5();
    config.vocab_size = kWords;
    config.head_dim = 16;
    return config;
  }

  std::shared_ptr<Backbone> random_model(const Parameters& parameters,
                                         const TransformerConfig& config,
                                         const std::optional<LoraOptions>& lora = {}) {
    std::shared_ptr<Backbone> model = make_model(parameters, config, lora);
    for (const auto& [name, tensor] : parameters.all()) {
      tensor.copy_from(tensor.rank() == 1 ? Tensor::full(context(), tensor.shape(), 1)
                                          : scale(random(tensor.shape()), 0.2F));
    }
    return model;
  }

  std::shared_ptr<Backbone> random_model(const TransformerConfig& config = decoder_config()) {
    return random_model(Parameters{context(), precision()}, config);
  }

  Texts random_prompts(int64_t count, int32_t longest) {
    Texts prompts;
    for (const int32_t length : random_ids(count, longest))
      prompts.push_back(random_ids(length + 1, kWords));
    return prompts;
  }

  static Texts ids_of(const std::vector<Completion>& completions) {
    Texts texts;
    for (const Completion& completion : completions) texts.push_back(completion.ids);
    return texts;
  }

  /// With no cache: the logits for each token of `written`, and for the one after.
  std::vector<float> whole_pass(const Backbone& model, const TokenIds& prompt,
                                const TokenIds& written) const {
    const Inference inference{context()};
    const auto row = [&](const TokenIds& ids) {
      return Tensor::from_ints(context(), {1, std::ssize(ids)}, ids);
    };
    TokenIds text = model.start_token() ? TokenIds{*model.start_token()} : prompt;
    text.insert(text.end(), written.begin(), written.end());
    const std::vector<float> logits =
        model
            .logits(model.start_token()
                        ? Batch{.inputs = row(prompt), .extras = {{"decoder_inputs", row(text)}}}
                        : Batch{row(text)})
            .to_floats();
    return {logits.end() - (std::ssize(written) + 1) * kWords, logits.end()};
  }

  /// Each token's logit is the highest, but for rounding.
  void expect_greedy(const Backbone& model, const Texts& prompts, const Texts& written) const {
    ASSERT_EQ(written.size(), prompts.size());
    for (size_t i = 0; i < prompts.size(); ++i) {
      const std::vector<float> logits = whole_pass(model, prompts[i], written[i]);
      const auto [lowest, highest] = std::ranges::minmax(logits);
      for (size_t step = 0; step < written[i].size(); ++step) {
        const std::span row = std::span{logits}.subspan(step * kWords, kWords);
        ASSERT_GE(row[written[i][step]],
                  std::ranges::max(row) - tolerance_of(dtype()) * (highest - lowest))
            << "prompt " << i << ", token " << step;
      }
    }
  }

  /// The most memory that `work` takes beyond what is live.
  int64_t peak_of(const Context& own, const std::function<void()>& work) const {
    own.reset_peak_memory();
    const int64_t before = own.memory().live_bytes;
    work();
    EXPECT_EQ(own.memory().live_bytes, before);
    return own.memory().peak_bytes - before;
  }
};

HS_SUITE(BatchedGeneration, BatchedGenerationTest, kBackends);

TEST_P(BatchedGeneration, NeitherTheBatchNorTheMemoryChangesAnAnswer) {
  for (const TransformerConfig& config : {decoder_config(), t5_config()}) {
    const auto model = random_model(config);
    const Texts prompts = random_prompts(model->start_token() ? 24 : 256, 50);
    for (const float temperature : {0.0F, 1.0F}) {
      GenerateOptions options{.max_tokens = 20,
                              .temperature = temperature,
                              .top_k = 20,
                              .seed = 3,
                              .end_tokens = {4, 9}};
      options.batch_size = 256;
      const Texts together = ids_of(generate_all(*model, prompts, options));
      if (temperature == 0) expect_greedy(*model, prompts, together);
      options.batch_size = 1;
      EXPECT_EQ(ids_of(generate_all(*model, prompts, options)), together);
      options.batch_size = 7;
      options.cache_tokens = 200;
      EXPECT_EQ(ids_of(generate_all(*model, prompts, options)), together);
    }
  }
}

TEST_P(BatchedGeneration, ARowStopsAtItsEndTokenAndTheOrderIsThatOfThePrompts) {
  const auto model = random_model();
  const Texts prompts = random_prompts(40, 20);
  const Texts endless = ids_of(generate_all(*model, prompts, {.max_tokens = 30}));
  const std::vector<Completion> ended =
      generate_all(*model, prompts, {.max_tokens = 30, .end_tokens = {5}, .batch_size = 6});
  std::set<size_t> lengths;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const auto end = std::ranges::find(endless[i], 5);
    EXPECT_EQ(ended[i].ids, TokenIds(endless[i].begin(), end));
    EXPECT_EQ(ended[i].finished, end != endless[i].end());
    lengths.insert(ended[i].ids.size());
  }
  EXPECT_GT(lengths.size(), 5);
  EXPECT_TRUE(lengths.contains(30));
}

// The short answers at the start make it take in more long ones than fit.
TEST_P(BatchedGeneration, SequencesThatLeaveForWantOfMemoryGoOnWhereTheyWere) {
  for (const TransformerConfig& config : {decoder_config(), t5_config()}) {
    const auto model = random_model(config);
    Texts prompts = random_prompts(30, 10);
    GenerateOptions options{.max_tokens = 70, .temperature = 2, .end_tokens = {5}};
    const Texts unhindered = ids_of(generate_all(*model, prompts, options));
    options.cache_tokens = 130;
    EXPECT_EQ(ids_of(generate_all(*model, prompts, options)), unhindered);
  }
}

TEST_P(BatchedGeneration, CopiesOfAPromptShareItsMemoryAndDrawTheirOwnSamples) {
  const Context own = fresh_context();
  const TinyTransformer model{Parameters{own}, decoder_config()};
  const Texts copies(32, random_ids(300, kWords));
  Texts samples;
  const int64_t alone = peak_of(own, [&] { generate(model, copies[0], {.max_tokens = 6}); });
  const int64_t together =
      peak_of(own, [&] { samples = ids_of(generate_all(model, copies, {.max_tokens = 6})); });
  EXPECT_LT(together, 3 * alone);
  EXPECT_EQ(std::set(samples.begin(), samples.end()).size(), copies.size());
}

TEST_P(BatchedGeneration, MemoryFollowsTheTokensAndNotTheirLimit) {
  const Context own = fresh_context();
  TransformerConfig config = decoder_config();
  config.max_seq_len = 1 << 20;
  const TinyTransformer model{Parameters{own}, config};
  const Texts prompts = random_prompts(20, 20);
  const auto peak = [&](int64_t max_tokens) {
    return peak_of(own, [&] {
      generate_all(model, prompts, {.max_tokens = max_tokens, .end_tokens = {1, 2, 3, 4, 5, 6, 7}});
    });
  };
  EXPECT_LT(peak(1 << 19), 2 * peak(40));
}

TEST_P(BatchedGeneration, APromptCacheKeepsEarlierTurnsUntilItIsCleared) {
  const Parameters parameters{context()};
  const auto model = random_model(parameters, decoder_config());
  PromptCache cache;
  const GenerateOptions plain{.max_tokens = 21, .temperature = 0};
  GenerateOptions kept = plain;
  kept.cache = &cache;
  TokenIds text;
  for (int turn = 0; turn < 4; ++turn) {
    std::ranges::copy(random_ids(13, kWords), std::back_inserter(text));
    const TokenIds answer = generate(*model, text, kept);
    EXPECT_EQ(answer, generate(*model, text, plain));
    std::ranges::copy(answer, std::back_inserter(text));
  }
  // Only a cache that is really read gives another answer once the weights have changed.
  parameters.at("blocks.0.attn.qkv.weight").copy_from(scale(random({128, 64}), 0.2F));
  EXPECT_NE(generate(*model, text, kept), generate(*model, text, plain));
  cache.clear();
  EXPECT_EQ(generate(*model, text, kept), generate(*model, text, plain));
  const auto other = random_model();
  EXPECT_EQ(generate(*other, text, kept), generate(*other, text, plain));
}

TEST_P(BatchedGeneration, AnAnswerHasItsOwnLimitAndComesWithoutWaitingForTheNextPrompt) {
  const auto model = random_model();
  int64_t asked = 0;
  int64_t answered = 0;
  generate_each(
      *model,
      [&](bool may_wait) -> std::optional<Prompt> {
        if (!may_wait) return std::nullopt;
        EXPECT_EQ(answered, asked);
        if (asked == 3) return std::nullopt;
        return Prompt{.ids = {1}, .max_tokens = 6 * asked++};
      },
      [&](const Completion& completion) {
        EXPECT_EQ(std::ssize(completion.ids), std::min<int64_t>(6 * answered++, 10));
      },
      {.max_tokens = 10});
  EXPECT_EQ(answered, 3);
}

TEST_P(BatchedGeneration, TheRulesOnRepetitionFollowEachRowsOwnText) {
  const auto model = random_model();
  const Texts prompts = random_prompts(9, 30);
  const GenerateOptions options{.max_tokens = 25,
                                .temperature = 0,
                                .end_tokens = {5},
                                .repetition_penalty = 1.7F,
                                .no_repeat_ngram_size = 2,
                                .min_tokens = 12,
                                .min_length = 30,
                                .banned = {{3}, {7, 8}}};
  const Texts written = ids_of(generate_all(*model, prompts, options));
  for (size_t i = 0; i < prompts.size(); ++i) {
    std::vector<float> logits = whole_pass(*model, prompts[i], written[i]);
    TokenIds text = prompts[i];
    for (size_t step = 0; step <= written[i].size() && step < 25; ++step) {
      const std::span row = std::span{logits}.subspan(step * kWords, kWords);
      for (const int32_t id : std::set(text.begin(), text.end()))
        row[id] *= row[id] < 0 ? 1.7F : 1 / 1.7F;
      for (size_t at = 0; at + 1 < text.size(); ++at) {
        if (text[at] == text.back()) row[text[at + 1]] = -INFINITY;
      }
      row[3] = -INFINITY;
      if (text.back() == 7) row[8] = -INFINITY;
      if (step < 12 || text.size() < 30) row[5] = -INFINITY;
      text.push_back(static_cast<int32_t>(std::ranges::max_element(row) - row.begin()));
      ASSERT_EQ(step < written[i].size() ? written[i][step] : 5, text.back()) << i << ' ' << step;
    }
  }
}

HS_SUITE(BatchedGenerationInAnyType, BatchedGenerationTest, kBackendsAndTypes);

TEST_P(BatchedGenerationInAnyType, FollowsAWholePassAlsoWithLongTexts) {
  const Autocast autocast{context(), precision()};
  TransformerConfig learned = decoder_config();
  learned.position = Position::learned;
  learned.max_seq_len = 309;
  TransformerConfig wide = decoder_config();  // which Hopper's kernel for prompts takes
  wide.head_dim = 128;
  for (const TransformerConfig& config : {decoder_config(), learned, wide, t5_config()}) {
    const auto model = random_model(config);
    Texts prompts = random_prompts(20, 40);
    prompts[3] = random_ids(290, kWords);
    prompts[4].insert(prompts[4].begin(), prompts[3].begin(), prompts[3].begin() + 100);
    expect_greedy(*model, prompts,
                  ids_of(generate_all(*model, prompts, {.max_tokens = 18, .temperature = 0})));
  }
}

TEST_P(BatchedGenerationInAnyType, FollowsAdaptersOverAQuantizedBaseBetweenTrainingSteps) {
  const Parameters parameters{context(), precision()};
  const auto model = random_model(parameters, decoder_config(), LoraOptions{.rank = 4});
  ASSERT_GT(quantize_frozen(parameters, FrozenType::nf4), 0);
  TrainStep step{Optimizer{parameters, UpdateRule::adam(), {.lr = 0.05F}},
                 [&](const Batch& batch) { return model->loss(batch); },
                 {.scaler = GradScalerOptions{.init_scale = 1}}};
  const Tensor ids = Tensor::from_ints(context(), {2, 8}, random_ids(16, kWords));
  const Texts prompts = random_prompts(5, 30);
  std::set<Texts> answers;
  for (int round = 0; round < 3; ++round) {
    step({ids, ids});
    const Autocast autocast{context(), precision()};
    const Texts written =
        ids_of(generate_all(*model, prompts, {.max_tokens = 12, .temperature = 0}));
    expect_greedy(*model, prompts, written);
    answers.insert(written);
  }
  EXPECT_EQ(answers.size(), 3);
}

TEST(PagePool, SharesAPageOnlyAfterTheSameStartAndUntilItIsReused) {
  PagePool pool;
  pool.add_pages(3);
  TokenIds text(2 * kPageTokens, 1);
  const std::vector pages{pool.allocate(), pool.allocate()};
  pool.publish(text, pages);
  pool.release(pages);
  EXPECT_EQ(pool.share_prefix(text), pages);
  pool.release(pages);
  text[0] = 2;
  EXPECT_TRUE(pool.share_prefix(text).empty());
  text[0] = 1;
  EXPECT_EQ(std::ranges::count(pages, pool.allocate()), 0);
  EXPECT_EQ(pool.allocate(), pages[1]);
  EXPECT_EQ(pool.share_prefix(text), std::vector{pages[0]});
  EXPECT_EQ(pool.used(), pool.size());
}

}  // namespace
}  // namespace hs::test
