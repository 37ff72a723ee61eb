#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "src/io/corpus.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;

Tokens counting(int32_t size) {
  Ids ids(size);
  std::iota(ids.begin(), ids.end(), 0);
  return Tokens{ids};
}

TEST(Batches, InOrderAreConsecutiveAndWrapRound) {
  TokenBatches batches{
      Context{Device::cpu()}, counting(11), {.batch_size = 2, .seq_len = 3, .shuffle = false}};
  const Batch first = batches.next();
  EXPECT_EQ(first.inputs.shape(), (Shape{2, 3}));
  EXPECT_EQ(first.inputs.to_ints(), (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(first.targets.to_ints(), (Ids{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(batches.next().inputs.to_ints(), (Ids{6, 7, 8, 0, 1, 2}));
}

TEST(Batches, ShuffledHaveANewOrderAndOffsetEachEpoch) {
  const Context context{Device::cpu()};
  const TokenBatchOptions one_epoch{.batch_size = 19, .seq_len = 5, .seed = 1};
  TokenBatches batches{context, counting(100), one_epoch};
  std::set<int32_t> seen;
  std::set<int32_t> offsets;
  for (int epoch = 0; epoch < 50; ++epoch) {
    const Ids targets = batches.next().targets.to_ints();
    EXPECT_EQ(std::set(targets.begin(), targets.end()).size(), targets.size());
    EXPECT_FALSE(std::ranges::is_sorted(targets));
    seen.insert(targets.begin(), targets.end());
    offsets.insert(targets[0] % 5);
  }
  EXPECT_EQ(offsets.size(), 5);
  EXPECT_EQ(seen.size(), 99);
  EXPECT_EQ(TokenBatches(context, counting(100), one_epoch).next().inputs.to_ints(),
            TokenBatches(context, counting(100), one_epoch).next().inputs.to_ints());
}

TEST(Batches, NeedOneWholeSequence) {
  const Context context{Device::cpu()};
  EXPECT_EQ(
      TokenBatches(context, counting(4), {.batch_size = 1, .seq_len = 3}).next().targets.to_ints(),
      (Ids{1, 2, 3}));
  EXPECT_TRUE(throws([&] { TokenBatches(context, counting(3), {.seq_len = 3}); },
                     "takes 4 tokens, but there are 3"));
}

Corpus corpus_of(const std::vector<std::string>& overrides) {
  return load_corpus(load_config("tiny", overrides));
}

TEST(Corpora, TheMarkovChainHasItsStatedEntropy) {
  const Tokens tokens = corpus_of({"model.vocab_size=16"}).training.slice(0, 200000);
  std::map<std::pair<int32_t, int32_t>, double> pairs;
  std::map<int32_t, double> firsts;
  for (int64_t i = 1; i < tokens.size(); ++i) {
    ++pairs[{tokens[i - 1], tokens[i]}];
    ++firsts[tokens[i - 1]];
  }
  double entropy = 0;
  for (const auto& [pair, count] : pairs) entropy -= count * std::log(count / firsts[pair.first]);
  EXPECT_NEAR(entropy / 199999, kMarkovEntropy, 0.01);
}

TEST(Corpora, TextIsSplitIntoBytesWithTheTailForValidation) {
  const ScratchFolder folder;
  const std::string path =
      "data.path=" + folder.write("text", std::string(90, 'a') + "\xC3\xA9zzzzzzzz");
  const Corpus corpus = corpus_of({path, "data.seq_len=8"});
  EXPECT_EQ(corpus.training.size(), 90);
  EXPECT_EQ(corpus.validation.size(), 10);
  EXPECT_EQ(corpus.validation[0], 0xC3);
  EXPECT_TRUE(corpus.warnings.empty());

  const Corpus separate =
      corpus_of({path, "data.seq_len=8", "data.val_path=" + folder.write("val", "abc")});
  EXPECT_EQ(separate.training.size(), 100);
  EXPECT_EQ(separate.validation.size(), 3);
}

TEST(Corpora, NonCausalAttentionOnNextTokenDataIsWarnedOf) {
  EXPECT_EQ(corpus_of({"model.causal=false"}).warnings.size(), 1);
  EXPECT_TRUE(load_corpus(load_config("overfit")).warnings.empty());
}

TEST(Corpora, BadFilesAreRefusedWithTheCause) {
  const ScratchFolder folder;
  const std::string file = folder.write("text", "aab");
  EXPECT_TRUE(throws([&] { corpus_of({"data.path=" + file, "model.vocab_size=98"}); },
                     file + " has token 98 at offset 2"));
  EXPECT_TRUE(throws([&] { corpus_of({"data.path=" + file}); },
                     "gives 3 tokens to train on, but one sequence takes 129"));
  EXPECT_TRUE(throws([&] { corpus_of({"data.path=" + file + "x"}); }, "No such file"));
  EXPECT_TRUE(
      throws([&] { corpus_of({"data.path=" + folder.path().string()}); }, "Is a directory"));
}

}  // namespace
}  // namespace hs::test
