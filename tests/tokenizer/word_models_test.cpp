// WordPiece and Unigram, and the folders of BERT, RoBERTa and T5.
#include "models/loading/folder.h"
#include "src/base/files.h"
#include "tests/support/command_test.h"
#include "tests/support/compare.h"
#include "tests/tokenizer/tokenizer_examples.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using Ids = std::vector<int32_t>;
using Files = std::map<std::string, std::string>;

constexpr const char* kWordPieces =
    "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nun\nuna\n##able\n##ble\n##a\na\ne\né\nE\ni\n東\n京\n.\n$"
    "\n'\ns\n"
    "σ\n##σ\n";

class WordModels : public testing::Test {
 protected:
  fs::path folder_of(const Files& files) {
    const std::string name = std::to_string(++folders_) + '/';
    fs::create_directory(folder_.path() / name);
    for (const auto& [file, text] : files) folder_.write(name + file, text);
    return folder_.path() / name;
  }

  Tokenizer with(const Files& files) { return Tokenizer::from_folder(folder_of(files)); }

  Tokenizer bert(const std::string& config = "{}") {
    return with({{"vocab.txt", kWordPieces}, {"tokenizer_config.json", config}});
  }

  Tokenizer saved_alone(const Tokenizer& tokenizer) {
    const fs::path path = folder_of({}) / "alone.json";
    tokenizer.save(path);
    return Tokenizer::from_file(path);
  }

  static std::string seed(const char* name) {
    return read_file(tests_folder() / "fuzz/seeds" / name);
  }

  /// Its map turns a tab and CR into a space, U+FB01 into "fi", and e with U+0301 into U+00E9. It
  /// drops U+0001.
  static Json t5_kind() { return Json::parse(seed("unigram.json")); }

  static std::string pieces(const Tokenizer& tokenizer, const std::string& text) {
    std::string joined;
    for (const int32_t id : tokenizer.encode_plain(text)) {
      joined += (joined.empty() ? "" : " ") + tokenizer.token_text(id);
    }
    return joined;
  }

 private:
  ScratchFolder folder_;
  int folders_ = 0;
};

TEST_F(WordModels, WordPieceTakesTheLongestPieceAndGivesUpOnAWholeWord) {
  const Tokenizer tokenizer = bert();
  EXPECT_EQ(pieces(tokenizer, "unable unaxble a"), "una ##ble [UNK] a");
  EXPECT_EQ(tokenizer.encode_plain(std::string(100, 'a')).size(), 100);
  EXPECT_EQ(pieces(tokenizer, std::string(101, 'a')), "[UNK]");
}

TEST_F(WordModels, BertCleansLowersAndCutsAtPunctuationAndHan) {
  const Tokenizer tokenizer = bert();
  EXPECT_EQ(pieces(tokenizer, "U\u200BN\uFFFD\x01\u00A0É.$a東京\tİ ΣΣ"),
            "un e . $ a 東 京 i σ ##σ");
  EXPECT_EQ(pieces(tokenizer, "a[MASK]a[mask]"), "a [MASK] a [UNK] [UNK] [UNK]");
  // Unicode 9 brought this mark, and the tokenizers package has Unicode 8's categories.
  EXPECT_EQ(pieces(tokenizer, "a\u1DFB a\u1DFC"), "[UNK] a");
}

TEST_F(WordModels, BertsOptionsComeFromItsConfigAndAreSavedWithIt) {
  const auto cut = [&](const char* config) {
    return pieces(saved_alone(bert(config)), "E é 東京");
  };
  EXPECT_EQ(cut(R"({"do_lower_case": false})"), "E é 東 京");
  EXPECT_EQ(cut(R"({"do_lower_case": false, "strip_accents": true})"), "E e 東 京");
  EXPECT_EQ(cut(R"({"strip_accents": false, "tokenize_chinese_chars": false})"), "e é [UNK]");

  Files files{{"tokenizer.json", rules_of(bert()).json},
              {"tokenizer_config.json", R"({"do_lower_case": false})"}};
  EXPECT_EQ(pieces(with(files), "E"), "e");
  files["config.json"] = R"({"model_type": "distilbert"})";
  EXPECT_EQ(pieces(with(files), "E"), "E");
}

TEST_F(WordModels, AClassThatTheModelImpliedIsNamedWhenSaved) {
  const auto saved_config = [&](Files files) {
    files["config.json"] = R"({"model_type": "distilbert"})";
    files["tokenizer_config.json"] = R"({"do_lower_case": false})";
    const fs::path folder = folder_of({});
    with(files).save_to_folder(folder);
    return Json::parse(read_file(folder / "tokenizer_config.json")).dump();
  };
  EXPECT_EQ(saved_config({{"vocab.txt", kWordPieces}}),
            R"({"do_lower_case":false,"tokenizer_class":"DistilBertTokenizer"})");
  EXPECT_EQ(saved_config({{"tokenizer.json", t5_kind().dump()}}), R"({"do_lower_case":false})");
}

TEST_F(WordModels, BertsClassIsExportedWithoutTokenTypesForAModelThatHasNone) {
  const fs::path folder = folder_of({});
  hugging_face::write_tokenizer(folder, bert(), TransformerConfig{});
  EXPECT_EQ(
      Json::parse(read_file(folder / "tokenizer_config.json")).dump(),
      R"({"model_input_names":["input_ids","attention_mask"],"tokenizer_class":"BertTokenizer"})");
}

TEST_F(WordModels, AVocabularyAloneHasBertsTemplateAndSpecialTokens) {
  const fs::path folder =
      folder_of({{"vocab.txt", "\uFEFF[UNK]\r\n[CLS]\r\n[SEP]\r\n\r\n[PAD]\r\na"}});
  EXPECT_TRUE(Tokenizer::is_in_folder(folder));
  const Tokenizer tokenizer = saved_alone(Tokenizer::from_folder(folder));
  const EncodedInput input = tokenizer.encode_input("a", "b");
  EXPECT_EQ(input.ids, (Ids{1, 5, 2, 0, 2}));
  EXPECT_EQ(input.token_types, (Ids{0, 0, 0, 1, 1}));
  EXPECT_EQ(tokenizer.special_tokens().pad, 4);
  EXPECT_TRUE(tokenizer.is_special(2));
  EXPECT_FALSE(tokenizer.is_special(5));
}

TEST_F(WordModels, StoredTruncationAndPaddingAreIgnoredButTheConfigChoosesTheSide) {
  Files files{{"tokenizer.json", seed("word_piece.json")}};
  EXPECT_EQ(with(files).encode_input("a b a").ids, (Ids{1, 3, 0, 3, 2}));
  files["tokenizer_config.json"] = R"({"truncation_side": "left"})";
  EXPECT_EQ(with(files).encode_input("a a b", std::nullopt, 4).ids, (Ids{1, 3, 0, 2}));
}

TEST_F(WordModels, WordPiecesAreJoinedAndCleanedUp) {
  const Ids ids = bert().encode("Unable's a.");
  EXPECT_EQ(bert().decode(ids), "[CLS] unable ' s a. [SEP]");
  EXPECT_EQ(bert(R"({"clean_up_tokenization_spaces": true})").decode(ids),
            "[CLS] unable's a. [SEP]");
  EXPECT_EQ(bert().decode(Ids{7, 7}), "##ableable");
}

TEST_F(WordModels, RobertaIsReadFromItsVocabularyAndMerges) {
  Files files{{"config.json", R"({"model_type": "roberta"})"},
              {"vocab.json", R"({"<s>": 0, "</s>": 1, "a": 2, "Ġ": 3, "Ġa": 4})"},
              {"merges.txt", "#version: 0.2\nĠ a\n"}};
  EXPECT_EQ(with(files).encode_input("a a", "a").ids, (Ids{0, 2, 4, 1, 1, 2, 1}));
  files["tokenizer_config.json"] = R"({"add_prefix_space": true})";
  EXPECT_EQ(saved_alone(with(files)).encode("a"), (Ids{0, 4, 1}));
}

TEST_F(WordModels, UnigramFindsTheBestScoreAndFusesUnknowns) {
  const Tokenizer tokenizer = with({{"tokenizer.json", t5_kind().dump()}});
  EXPECT_EQ(pieces(tokenizer, "abc ab"), "▁a bc ▁ab");
  EXPECT_EQ(pieces(tokenizer, "ccc"), "▁ c cc");  // a tie
  EXPECT_EQ(pieces(tokenizer, "a東京c東"), "▁a <unk> c <unk>");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("abc ab")), "abc ab</s>");
  EXPECT_EQ(tokenizer.encode_input("a", "a").ids, (Ids{4, 1, 4, 1}));
  EXPECT_EQ(tokenizer.special_tokens().pad, 0);
}

TEST_F(WordModels, ThePrecompiledMapTakesAShortGraphemeAsAWhole) {
  const Tokenizer tokenizer = with({{"tokenizer.json", t5_kind().dump()}});
  const auto normal = [&](const char* text) {
    return rules_of(tokenizer).normalizer.apply(text).text;
  };
  EXPECT_EQ(normal("\uFB01\te\u0301\x01 x\r\ny"), "fi \u00E9 x y");
  EXPECT_EQ(normal("\uFB01\u0301"), "fi");
  EXPECT_EQ(normal("\uFB01\u0301\u0301"), "fi\u0301\u0301");
}

TEST_F(WordModels, T5sClassDropsTheSpacesThatItsFileWouldKeep) {
  Files files{{"tokenizer.json", t5_kind().dump()}};
  EXPECT_EQ(pieces(with(files), "a </s>a "), "▁a ▁ </s> ▁a ▁");
  files["tokenizer_config.json"] = R"({"tokenizer_class": "T5TokenizerFast"})";
  EXPECT_EQ(pieces(saved_alone(with(files)), "a </s>a "), "▁a </s> ▁a");

  Json json = t5_kind();
  json["normalizer"] = {{"type", "Strip"}, {"strip_left", false}, {"strip_right", true}};
  EXPECT_EQ(pieces(with({{"tokenizer.json", json.dump()}}), "  a\u3000 "), "▁ ▁a");
}

TEST_F(WordModels, WhatCannotBeReadIsNamed) {
  const auto refuses = [&](const Files& files, const char* message) {
    return throws([&] { with(files).encode("a"); }, message);
  };
  EXPECT_TRUE(
      refuses({{"vocab.txt", "[UNK]\n[SEP]\n"}}, "vocab.txt: it lacks the cls_token, [CLS]"));
  EXPECT_TRUE(refuses({{"spiece.model", "x"}, {"config.json", R"({"model_type": "t5"})"}},
                      "spiece.model: a SentencePiece model is read only as a tokenizer.json"));
  EXPECT_TRUE(
      refuses({{"vocab.txt", kWordPieces},
               {"tokenizer_config.json", R"({"tokenizer_class": "BertJapaneseTokenizer"})"}},
              "vocab.txt: only the classes of BERT and DistilBERT"));
  const std::map<std::string, const char*> patches{
      {R"({"model": {"unk_id": 99}})", "model.unk_id is 99"},
      {R"({"model": {"byte_fallback": true}})", "not supported for Unigram"},
      {R"({"model": {"vocab": [["a"]]}})", "must be a token and its score"},
      {R"({"normalizer": {"precompiled_charsmap": "a b"}})", "must be base64"},
      {R"({"normalizer": {"precompiled_charsmap": "CAAAAAAA"}})", "is damaged"},
      {R"({"normalizer": {"precompiled_charsmap": "BAAAAAAAAAA="}})", "is damaged"}};
  for (const auto& [patch, message] : patches) {
    Json json = t5_kind();
    json.merge_patch(Json::parse(patch));
    EXPECT_TRUE(refuses({{"tokenizer.json", json.dump()}}, message)) << patch;
  }
}

}  // namespace
}  // namespace hs::test
