#include "src/tokenizer/bpe_trainer.h"

#include <gmock/gmock.h>

#include <random>

#include "halfstep/data.h"
#include "tests/support/command_test.h"
#include "tests/support/compare.h"
#include "tests/support/token_files.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;
using Texts = std::vector<std::string>;

ReadTexts reading(const Texts& texts) {
  return [texts](const auto& take) {
    for (const std::string& text : texts) take(text);
  };
}

/// By the definition: every pair is counted anew for each merge. `words` end as their tokens.
std::vector<MergedBytes> learned_slowly(std::vector<Ids>& words, size_t count) {
  Texts tokens(256);
  for (int byte = 0; byte < 256; ++byte) tokens[byte] = static_cast<char>(byte);
  std::vector<MergedBytes> merges;
  while (merges.size() < count) {
    std::map<std::pair<int32_t, int32_t>, int> counts;
    for (const Ids& word : words) {
      for (size_t i = 1; i < word.size(); ++i) ++counts[{word[i - 1], word[i]}];
    }
    const auto [left, right] =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    for (Ids& word : words) {
      for (int64_t i = 1; i < std::ssize(word); ++i) {
        if (word[i - 1] != left || word[i] != right) continue;
        word[i - 1] = static_cast<int32_t>(tokens.size());
        word.erase(word.begin() + i);
      }
    }
    merges.emplace_back(tokens[left], tokens[right]);
    tokens.push_back(tokens[left] + tokens[right]);
  }
  return merges;
}

TEST(BpeTrainer, FollowsTheDefinitionOnRandomWordsInAnyOrder) {
  std::mt19937 random{5};
  Texts texts(200);
  std::vector<Ids> words;
  for (std::string& text : texts) {
    text.resize(1 + random() % 12);
    for (char& letter : text) letter = "aaabc"[random() % 5];
    words.emplace_back(text.begin(), text.end());
  }
  const std::vector<MergedBytes> merges = learned_slowly(words, 100);
  const Tokenizer tokenizer = Tokenizer::train_bpe(357, reading(texts));
  for (size_t i = 0; i < texts.size(); ++i) EXPECT_EQ(tokenizer.encode(texts[i]), words[i]);
  std::ranges::shuffle(texts, random);
  EXPECT_EQ(learn_merges(357, reading(texts)), merges);
}

TEST(BpeTrainer, NoTokenSpansWordsOrIsMadeOfTheEndToken) {
  const ReadTexts read = reading({"a, b<|endoftext|>a, b<|endoftext|>", "é"});
  EXPECT_EQ(learn_merges(259, read), (std::vector<MergedBytes>{{" ", "b"}, {"\xC3", "\xA9"}}));
  const Tokenizer tokenizer = Tokenizer::train_bpe(259, read);
  EXPECT_EQ(tokenizer.vocab_size(), 259);
  EXPECT_EQ(tokenizer.special_tokens().eos, 258);
  EXPECT_EQ(tokenizer.encode("z b<|endoftext|>"), (Ids{'z', 256, 258}));
  EXPECT_TRUE(throws([&] { learn_merges(260, read); }, "ask for at most 259"));
  EXPECT_TRUE(throws([&] { learn_merges(256, read); }, "the end token need 257"));
  EXPECT_TRUE(throws([&] { learn_merges(2'000'000, read); }, "over the limit of 1048576"));
  EXPECT_TRUE(throws([] { learn_merges(257, reading({"a\xFF"})); }, "not UTF-8 at byte 1"));
}

TEST(BpeTrainer, AnEndlessWordMakesNoEndlessToken) {
  const ReadTexts read = reading({std::string(1 << 14, 'a')});
  EXPECT_EQ(learn_merges(265, read).back().first.size(), 128);
  EXPECT_TRUE(throws([&] { learn_merges(266, read); }, "ask for at most 265"));
}

HS_SUITE(TrainBpeCommand, CommandTest, kCpuOnly);

TEST_P(TrainBpeCommand, LearnsFromTextsAndRecordsAndEncodesThem) {
  folder().write("notes/a.txt", "ab ab");
  folder().write("notes/b.jsonl", R"({"text": "ab"})");
  ASSERT_EQ(shell("halfstep tokenize notes --train-bpe 259 --out ids"), 0) << text("stderr");
  EXPECT_EQ(ids_of(Tokens::from_token_file(folder().path() / "ids/tokens-000000.bin")),
            (Ids{256, 257, 258, 256}));
  EXPECT_EQ(Tokenizer::from_folder(folder().path() / "ids").decode(Ids{257}), " ab");
}

TEST_P(TrainBpeCommand, RefusesWhatCannotWorkAndWritesNothing) {
  folder().write("a.txt", "ab ab");
  const std::map<std::string, std::string> refusals{
      {"", "give --tokenizer"},
      {"--train-bpe 259 --tokenizer byte", "excludes"},
      {"--train-bpe 260", "ask for at most 259"}};
  for (const auto& [flags, message] : refusals) {
    EXPECT_EQ(shell("halfstep tokenize a.txt --out ids " + flags), 2) << flags;
    EXPECT_THAT(text("stderr"), testing::HasSubstr(message));
    EXPECT_FALSE(exists("ids"));
  }
}

}  // namespace
}  // namespace hs::test
