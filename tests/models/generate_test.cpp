#include <algorithm>
#include <cmath>
#include <map>

#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;

class SamplingTest : public DeviceTest {
 protected:
  /// The share of evenly spread random numbers that draws each class.
  std::vector<float> frequencies(const std::vector<float>& logits,
                                 const SampleOptions& options) const {
    constexpr int kDraws = 300;
    const Tensor on_device = floats(logits);
    std::vector<float> shares(logits.size());
    for (int i = 0; i < kDraws; ++i) {
      shares.at(sample_class(on_device, (i + 0.5) / kDraws, options).to_ints()[0]) += 1.0F / kDraws;
    }
    return shares;
  }
};

HS_SUITE(Sampling, SamplingTest, kBackends);

constexpr double kOneDraw = 0.01;

TEST_P(Sampling, FollowsTemperatureTopKAndTopP) {
  const auto drawn = [&](const SampleOptions& options) {
    return frequencies({std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)}, options);
  };
  EXPECT_TRUE(close(drawn({}), {0.1, 0.4, 0.2, 0.3}, kOneDraw));
  EXPECT_TRUE(close(drawn({.temperature = 0.5F}), {1 / 30., 16 / 30., 4 / 30., 9 / 30.}, kOneDraw));
  EXPECT_TRUE(close(drawn({.top_k = 3}), {0, 4 / 9., 2 / 9., 3 / 9.}, kOneDraw));
  EXPECT_TRUE(close(drawn({.top_p = 0.65F}), {0, 4 / 7., 0, 3 / 7.}, kOneDraw));
  for (const SampleOptions& greedy :
       {SampleOptions{.temperature = 0}, {.temperature = 1e-30F}, {.top_k = 2, .top_p = 0.5F}}) {
    EXPECT_TRUE(close(drawn(greedy), {0, 1, 0, 0}, 1e-5));
  }
}

TEST_P(Sampling, KeepsTheFirstOfEqualLogitsInALargeVocabulary) {
  std::vector<float> logits = random_values(3001);
  for (float& logit : logits) logit -= 40;
  for (const int id : {3000, 5, 1030, 2077}) logits[id] = 0;
  logits[1999] = std::log(2.F);
  const auto expect = [&](const SampleOptions& options, const std::map<int, double>& shares) {
    std::vector<double> expected(logits.size());
    for (const auto& [id, share] : shares) expected[id] = share;
    EXPECT_TRUE(close(frequencies(logits, options), expected, kOneDraw));
  };
  expect({}, {{1999, 2 / 6.}, {5, 1 / 6.}, {1030, 1 / 6.}, {2077, 1 / 6.}, {3000, 1 / 6.}});
  expect({.top_k = 3}, {{1999, 0.5}, {5, 0.25}, {1030, 0.25}});
  expect({.top_k = 4, .top_p = 0.5F}, {{1999, 2 / 3.}, {5, 1 / 3.}});
  logits[1999] = -1;
  expect({.temperature = 0}, {{5, 1}});
}

TEST_P(Sampling, RefusesBadOptionsAndLogits) {
  Parameters parameters{context()};
  const TinyTransformer model{parameters, {.vocab_size = 3, .dim = 4, .layers = 1}};
  parameters.at("head.weight").copy_from(Tensor::zeros(context(), {3, 4}));
  const auto draw = [&](const GenerateOptions& options, float last) {
    parameters.at("head.bias").copy_from(floats({1, 2, last}));
    return generate(model, {0}, options).at(0);
  };
  EXPECT_TRUE(throws([&] { draw({.temperature = -1}, 0); }, "temperature is -1"));
  EXPECT_TRUE(throws([&] { draw({.top_p = 0}, 0); }, "top_p is 0"));
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    EXPECT_TRUE(throws<Error>([&] { draw({}, bad); }, "not finite"));
  }
  EXPECT_EQ(draw({.temperature = 0, .vocab_size = 2}, 99), 1);
}

class GenerateTest : public DeviceTest {
 protected:
  TinyTransformer model(int64_t window, bool is_llama = false) {
    Parameters parameters{context(), precision()};
    TransformerConfig config{
        .vocab_size = 13, .dim = 16, .layers = 2, .max_seq_len = window, .dropout = 0.5F};
    if (is_llama) {
      config.position = Position::rope;
      config.activation = Activation::swiglu;
      config.kv_heads = 2;
    }
    TinyTransformer made{parameters, config};
    for (const auto& [name, tensor] : parameters.all()) tensor.copy_from(random(tensor.shape()));
    return made;
  }

  /// With no cache.
  int32_t likeliest_after(const TinyTransformer& model, const Ids& ids) const {
    const Inference inference{context()};
    const std::vector<float> logits =
        model(Tensor::from_ints(context(), {1, std::ssize(ids)}, ids)).to_floats();
    const auto last = logits.end() - 13;
    return static_cast<int32_t>(std::max_element(last, logits.end()) - last);
  }
};

HS_SUITE(Generate, GenerateTest, kBackends);

TEST_P(Generate, GreedyEqualsRunningTheWholeTextAgainAlsoPastTheWindow) {
  for (const auto& [window, prompt_size, is_llama] :
       {std::tuple{8, 3, false}, {8, 11, false}, {310, 300, false}, {16, 3, true}}) {
    const TinyTransformer transformer = model(window, is_llama);
    const Ids prompt = random_ids(prompt_size, 13);
    Ids seen{prompt.end() - std::min(window, prompt_size), prompt.end()};
    const Ids drawn = generate(transformer, prompt, {.max_tokens = 20, .temperature = 0});
    ASSERT_EQ(drawn.size(), 20);
    for (const int32_t token : drawn) {
      EXPECT_EQ(token, likeliest_after(transformer, seen));
      seen.push_back(token);
      if (std::ssize(seen) > window) seen.erase(seen.begin(), seen.end() - window / 2);
    }
  }
}

HS_SUITE(GenerateInAnyType, GenerateTest, kBackendsAndTypes);

TEST_P(GenerateInAnyType, ASeedRepeatsAndAnEndTokenStops) {
  const TinyTransformer transformer = model(16);
  const Autocast autocast{context(), precision()};
  Ids streamed;
  const Ids drawn =
      generate(transformer, {1},
               {.max_tokens = 30, .temperature = 9, .seed = 4, .on_token = [&](int32_t id) {
                  streamed.push_back(id);
                }});
  EXPECT_EQ(streamed, drawn);
  EXPECT_NE(generate(transformer, {1}, {.max_tokens = 30, .temperature = 9, .seed = 5}), drawn);
  EXPECT_EQ(generate(transformer, {1},
                     {.max_tokens = 30, .temperature = 9, .seed = 4, .end_tokens = {drawn[9]}}),
            Ids(drawn.begin(), std::ranges::find(drawn, drawn[9])));
}

}  // namespace
}  // namespace hs::test
