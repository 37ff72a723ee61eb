#include <algorithm>
#include <cmath>

#include "models/decoding/sampler.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;

/// How often each token is drawn, when their probabilities are 0.1, 0.4, 0.2 and 0.3.
std::vector<float> frequencies(const GenerateOptions& options) {
  constexpr int kDraws = 40000;
  Sampler sample{options};
  std::vector<float> counts(4);
  for (int i = 0; i < kDraws; ++i) {
    ++counts.at(sample({std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)}));
  }
  for (float& count : counts) count /= kDraws;
  return counts;
}

TEST(Sampling, FollowsTemperatureTopKAndTopP) {
  constexpr double kNoise = 0.03;
  EXPECT_TRUE(close(frequencies({}), {0.1, 0.4, 0.2, 0.3}, kNoise));
  EXPECT_TRUE(
      close(frequencies({.temperature = 0.5F}), {1 / 30., 16 / 30., 4 / 30., 9 / 30.}, kNoise));
  EXPECT_TRUE(close(frequencies({.top_k = 3}), {0, 4 / 9., 2 / 9., 3 / 9.}, kNoise));
  EXPECT_TRUE(close(frequencies({.top_p = 0.65F}), {0, 4 / 7., 0, 3 / 7.}, kNoise));
  EXPECT_TRUE(close(frequencies({.vocab_size = 2}), {0.2, 0.8, 0, 0}, kNoise));
  for (const GenerateOptions& greedy :
       {GenerateOptions{.temperature = 0}, {.temperature = 1e-30F}, {.top_k = 2, .top_p = 0.5F}}) {
    EXPECT_TRUE(close(frequencies(greedy), {0, 1, 0, 0}, 0));
  }
}

TEST(Sampling, RefusesBadOptionsAndLogits) {
  EXPECT_TRUE(throws([] { frequencies({.temperature = -1}); }, "temperature is -1"));
  EXPECT_TRUE(throws([] { frequencies({.top_p = 0}); }, "top_p is 0"));
  const GenerateOptions options;
  EXPECT_TRUE(throws<Error>([&] { Sampler{options}({1, NAN}); }, "not finite"));
}

class GenerateTest : public DeviceTest {
 protected:
  TinyTransformer model(int64_t window) {
    Parameters parameters{context(), precision()};
    TinyTransformer made{
        parameters,
        {.vocab_size = 13, .dim = 16, .layers = 2, .max_seq_len = window, .dropout = 0.5F}};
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
  for (const auto& [window, prompt_size] : {std::pair{8, 3}, {8, 11}, {310, 300}}) {
    const TinyTransformer transformer = model(window);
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
