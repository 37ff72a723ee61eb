#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "run/data/corpus.h"
#include "src/base/utf8.h"
#include "src/data/text_encoding.h"
#include "src/tokenizer/rules.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/token_files.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;
using testing::ElementsAre;
using testing::HasSubstr;

class Corpora : public testing::Test {
 protected:
  Corpus corpus_of(const std::vector<std::string>& overrides, const ModelsTokenizer& models = {}) {
    warnings.clear();
    const Config config = load_config("tiny", overrides);
    const Logger log = [this](LogLevel, std::string_view message) {
      warnings.emplace_back(message);
    };
    return load_corpus(config, find_run_files(config, log), log, models);
  }

  /// All of `path` to train on, with the vocabulary on auto.
  Corpus corpus_at(const std::string& path, std::vector<std::string> more = {},
                   const ModelsTokenizer& models = {}) {
    more.insert(more.begin(), {"data={seq_len: 1, val_fraction: 0}", "model.vocab_size=auto",
                               "data.path=" + at(path)});
    return corpus_of(more, models);
  }

  std::string text_at(const std::string& path, const std::vector<std::string>& more = {}) {
    return Tokenizer::bytes().decode(ids_of(corpus_at(path, more).training));
  }

  std::string at(const std::string& path) const { return folder.path() / path; }

  DataFiles files_at(const std::string& path) const { return find_data_files(at(path), nullptr); }

  ScratchFolder folder;
  std::vector<std::string> warnings;
};

TEST_F(Corpora, TheMarkovChainHasItsStatedEntropy) {
  const Ids tokens = ids_of(corpus_of({"model.vocab_size=16"}).training.slice(0, 200000));
  std::map<std::pair<int32_t, int32_t>, double> pairs;
  std::map<int32_t, double> firsts;
  for (size_t i = 1; i < tokens.size(); ++i) {
    ++pairs[{tokens[i - 1], tokens[i]}];
    ++firsts[tokens[i - 1]];
  }
  double entropy = 0;
  for (const auto& [pair, count] : pairs) entropy -= count * std::log(count / firsts[pair.first]);
  EXPECT_NEAR(entropy / 199999, kMarkovEntropy, 0.01);
}

TEST_F(Corpora, TextIsSplitIntoBytesWithTheTailForValidation) {
  const std::string path =
      "data.path=" + folder.write("text", std::string(90, 'a') + "\xC3\xA9zzzzzzzz");
  const Corpus corpus = corpus_of({path, "data.seq_len=8"});
  EXPECT_EQ(corpus.training.size(), 90);
  EXPECT_EQ(corpus.validation.size(), 10);
  EXPECT_EQ(ids_of(corpus.validation)[0], 0xC3);
  EXPECT_TRUE(warnings.empty());

  const Corpus separate =
      corpus_of({path, "data.seq_len=8", "data.val_path=" + folder.write("val", "abc")});
  EXPECT_EQ(separate.training.size(), 100);
  EXPECT_EQ(separate.validation.size(), 3);
  EXPECT_EQ(corpus_of({path, "data={seq_len: 2, batch_size: 1}", "train.eval_batches=3"})
                .validation.size(),
            7);
}

TEST_F(Corpora, FoldersAndGlobsAreReadInOrderWithoutHiddenFiles) {
  for (const auto& [name, text] : {std::pair{"t/b.txt", "BB"},
                                   {"t/a.md", "AA"},
                                   {"t/sub/c.txt", "CC"},
                                   {"t/.git/x", "no"},
                                   {"t/.hidden", "no"},
                                   {"[1].txt", "11"}}) {
    folder.write(name, text);
  }
  EXPECT_EQ(text_at("t"), "AABBCC");
  EXPECT_EQ(text_at("t/*.txt"), "BB");
  EXPECT_EQ(text_at("t/**/*.txt"), "BBCC");
  EXPECT_EQ(text_at("[1].txt"), "11");
  EXPECT_EQ(text_at("t", {"data.val_path=" + at("t/b.txt")}), "AACC");
  EXPECT_TRUE(throws([&] { text_at("t/*.csv"); }, "no file is there, or matches that"));
}

TEST_F(Corpora, TheCharTokenizerCoversTheValidationTextToo) {
  folder.write("a", "cab");
  const Corpus corpus =
      corpus_at("a", {"data.tokenizer=char", "data.val_path=" + folder.write("v", "éa")});
  EXPECT_EQ(corpus.vocab_size, 4);
  EXPECT_EQ(ids_of(corpus.training), (Ids{2, 0, 1}));
  EXPECT_EQ(ids_of(corpus.validation), (Ids{3, 0}));
  folder.write("latin1", "caf\xE9 ");
  EXPECT_TRUE(throws([&] { corpus_at("latin1", {"data.tokenizer=char"}); },
                     "latin1: the text is not UTF-8 at byte 3"));
}

TEST_F(Corpora, TokenizedTextEqualsItsTokenFilesWithEndTokensBetweenDocuments) {
  auto json = nlohmann::json::parse(byte_tokenizer_json());
  json["added_tokens"].push_back({{"id", 256}, {"content", "<|endoftext|>"}});
  const std::string tokenizer = folder.write("bpe.json", json.dump());
  folder.write("t/1", "ab");
  folder.write("t/2", "cde");
  const DataFiles texts = files_at("t");
  const Ids expected{97, 98, 256, 99, 100, 101};
  EXPECT_EQ(ids_of(corpus_at("t", {"data.tokenizer=" + tokenizer}).training), expected);

  EXPECT_EQ(write_token_folder(at("ids"), texts, Tokenizer::from_file(tokenizer), 4), 6);
  const Corpus corpus = corpus_at("ids");
  EXPECT_EQ(ids_of(corpus.training), expected);
  EXPECT_THAT(corpus.description, HasSubstr("2 token files"));
  EXPECT_EQ(corpus.vocab_size, 257);
  EXPECT_TRUE(corpus.tokenizer && warnings.empty());
  EXPECT_TRUE(throws([&] { write_token_folder(at("ids"), texts, Tokenizer::bytes(), 4); },
                     "not an empty folder"));
}

TEST_F(Corpora, TokenFilesGiveTheVocabularyAndAreCheckedAgainstIt) {
  const std::string file = folder.write("nano/train.bin", bytes_of<uint16_t>({3, 1, 41, 2}));
  folder.write("nano/prepare.py", "print()");
  const Corpus corpus = corpus_at("nano");
  EXPECT_EQ(corpus.vocab_size, 42);
  EXPECT_FALSE(corpus.tokenizer);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("left out, such as " + at("nano/prepare.py"))));
  EXPECT_TRUE(throws([&] { corpus_at("nano", {"model.vocab_size=41"}); },
                     file + " has token 41 at offset 2"));
}

TEST_F(Corpora, TheModelsTokenizerIsUsedUnlessAnotherIsNamed) {
  folder.write("a", "cb");
  const ModelsTokenizer abc{[] { return Tokenizer::characters("abc"); }};
  EXPECT_EQ(ids_of(corpus_at("a", {}, abc).training), (Ids{2, 1}));
  EXPECT_EQ(ids_of(corpus_at("a", {"data.tokenizer=char"}, abc).training), (Ids{2, 1}));
  EXPECT_EQ(ids_of(corpus_at("a", {"data.tokenizer=byte"}, abc).training), (Ids{99, 98}));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("is not that of model.init_from")));

  write_token_folder(at("ids"), files_at("a"), Tokenizer::characters("bcd"), 9);
  EXPECT_TRUE(throws([&] { corpus_at("ids", {}, abc); },
                     "ids/tokenizer.json: the token files were made with this, and 3"));
  EXPECT_TRUE(
      throws([&] { corpus_at("a", {"data.val_path=" + at("ids")}, abc); }, "were made with this"));
  std::string many;
  for (char32_t code = 'b'; code < 300; ++code) many += to_utf8(code);
  write_token_folder(at("near"), files_at("a"), Tokenizer::characters(many + "\u4E00"), 9);
  corpus_at("near", {}, {[&] { return Tokenizer::characters(many + "\u4E01"); }});
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("1 of its ids mean something else")));

  const ModelsTokenizer refused{[]() -> Tokenizer { throw InputError{"Unigram"}; }};
  EXPECT_TRUE(throws([&] { corpus_at("a", {}, refused); }, "Unigram"));
  folder.write("a.bin", bytes_of<uint16_t>({1, 2}));
  EXPECT_FALSE(corpus_at("a.bin", {}, refused).tokenizer);
}

TEST_F(Corpora, NonCausalAttentionOnNextTokenDataIsWarnedOf) {
  corpus_of({"model.causal=false"});
  EXPECT_EQ(warnings.size(), 1);
  corpus_of({"model.causal=false", "data.synthetic=fixed_batch"});
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Corpora, BadFilesAreRefusedWithTheCause) {
  const std::string file = folder.write("text", "aab");
  EXPECT_TRUE(throws([&] { corpus_at("text", {"model.vocab_size=98"}); },
                     file + " has token 98 at offset 2"));
  EXPECT_TRUE(
      throws([&] { corpus_of({"data.path=" + file}); },
             "3 tokens to train on, but one sequence takes 129; use more text than " + file));
  EXPECT_TRUE(throws([&] { corpus_of({"data.path=" + file + "x"}); }, "No such file"));
  std::filesystem::create_directory(at("empty"));
  EXPECT_TRUE(throws([&] { corpus_at("empty"); }, "no file is there"));
  folder.write("some/a", "ab");
  folder.write("some/b", "");
  EXPECT_TRUE(throws([&] { corpus_at("some/b"); }, "some/b: it is empty"));
  EXPECT_EQ(text_at("some"), "ab");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no data, such as " + at("some/b"))));
  folder.write("some/b", "caf\xE9 ");
  EXPECT_TRUE(throws([&] { corpus_at("some"); }, "some/b: the text is not UTF-8 at byte 3"));
}

TEST_F(Corpora, ALinkThatLoopsIsNamed) {
  folder.write("t/sub/a", "ab");
  for (const char* target : {"loop", ".", "..", "../.."}) {
    std::filesystem::create_symlink(target, at("t/sub/loop"));
    for (const char* path : {"t", "t/*", "t/**/a"}) {
      EXPECT_TRUE(throws([&] { corpus_at(path); }, at("t/sub/loop: "))) << target << ' ' << path;
    }
    std::filesystem::remove(at("t/sub/loop"));
  }
}

TEST_F(Corpora, FoldersThatExistAreNoPatterns) {
  folder.write("p [v2]/a*\\/data/a.txt", "AA");
  folder.write("p v/a/data/a.txt", "no");
  EXPECT_EQ(text_at("p [v2]/a*\\/data/*.txt"), "AA");
  EXPECT_EQ(text_at("p [v2]/**/*.txt"), "AA");
}

TEST_F(Corpora, RunsAreLeftOut) {
  folder.write("p/a.txt", "AA");
  for (const char* file :
       {"config.yaml", "metrics.jsonl", "summary.json", "step_times.jsonl", "step_samples.jsonl",
        "events.out.tfevents.1", "checkpoints/step-1/checkpoint.json"}) {
    folder.write(std::string{"p/runs/a/"} + file, "no");
    folder.write(std::string{"p/"} + file, "no");
  }
  folder.write("p/runs/a/log.txt", "no");
  folder.write("p/kept/checkpoint.json", "no");
  for (const char* path : {"p", "p/", "p/.", "p/*", "p/**/*"})
    EXPECT_EQ(text_at(path), "AA") << path;
  EXPECT_TRUE(throws([&] { text_at("p/*/*/*.txt"); }, "no file is there"));
  EXPECT_EQ(text_at("p/runs/a/log.txt"), "no");
}

TEST_F(Corpora, TokenFilesOfTwoTokenizersAreNotMixed) {
  folder.write("a", "abc");
  write_token_folder(at("ids/1"), files_at("a"), Tokenizer::characters("abc"), 9);
  write_token_folder(at("ids/2"), files_at("a"), Tokenizer::characters("abc"), 9);
  EXPECT_EQ(corpus_at("ids").training.size(), 6);
  for (const char* alphabet : {"abcd", " abc"}) {
    std::filesystem::remove_all(at("ids/3"));
    write_token_folder(at("ids/3"), files_at("a"), Tokenizer::characters(alphabet), 9);
    EXPECT_TRUE(throws([&] { corpus_at("ids/*/*.bin"); }, "ids/3/tokenizer.json: it differs from"));
  }
}

TEST_F(Corpora, TheFormatBytesTakesFilesAsTheyAre) {
  const std::string bytes = "\xEF\xBB\xBFz\r\ncaf\xE9";
  folder.write("raw.bin", bytes);
  EXPECT_EQ(text_at("raw.bin", {"data.format=bytes"}), bytes);
  folder.write("text", "abc");
  EXPECT_TRUE(throws([&] { corpus_at("text", {"data={format: bytes, tokenizer: char}"}); },
                     "the format bytes needs the tokenizer byte"));
}

TEST_F(Corpora, TheFingerprintFollowsContentsButNotNamesOrPlaces) {
  const auto of = [&](const std::string& path) { return corpus_at(path).fingerprint; };
  folder.write("p/a", "one");
  folder.write("p/sub/b", "two");
  const std::string whole = of("p");
  const std::string of_release_2 = whole.substr(whole.find('/') + 1);
  EXPECT_TRUE(is_other_data(whole, of("p/a")));
  std::filesystem::rename(at("p"), at("moved"));
  for (const std::string& stored : {whole, of_release_2}) {
    EXPECT_FALSE(is_other_data(stored, of("moved")) || is_other_data(stored, of("moved/*")));
    EXPECT_TRUE(is_other_data(
        stored, corpus_at("moved/a", {"data.val_path=" + at("moved/sub")}).fingerprint));
  }
  std::filesystem::rename(at("moved/sub/b"), at("moved/sub/c"));
  EXPECT_FALSE(is_other_data(whole, of("moved")));
  folder.write("moved/sub/c", "tWo");
  EXPECT_TRUE(is_other_data(whole, of("moved")));
}

TEST_F(Corpora, TheFingerprintOnlySamplesLargeTokenFiles) {
  DataFiles files{.are_tokens = true};
  for (int i = 0; i < 2; ++i) {
    files.inputs.emplace_back(folder.write(std::to_string(i) + ".bin", ""));
    std::filesystem::resize_file(files.inputs.back().path(), int64_t{1} << 40);  // a hole
  }
  const std::string before = hashes_of(files).contents;
  std::fstream{at("1.bin"), std::ios::in | std::ios::out | std::ios::ate}.seekp(-1, std::ios::end)
      << 'x';
  EXPECT_NE(hashes_of(files).contents, before);
}

}  // namespace
}  // namespace hs::test
