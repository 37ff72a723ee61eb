#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "src/base/utf8.h"
#include "src/tokenizer/rules.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

using Json = nlohmann::json;
using Ids = std::vector<int32_t>;
using Words = std::vector<std::string>;
using Pairs = std::vector<std::pair<std::string, std::string>>;

std::string spelled(const std::string& bytes) {
  std::string text;
  for (const char byte : bytes) text += to_utf8(spelling_of(static_cast<uint8_t>(byte)));
  return text;
}

class Tokenizers : public testing::Test {
 protected:
  /// GPT-2's kind, with these merges.
  static Json bpe(const Pairs& merges) {
    Json json = Json::parse(byte_tokenizer_json());
    json["pre_tokenizer"]["use_regex"] = true;
    Json& vocabulary = json["model"]["vocab"];
    for (const auto& [left, right] : merges) {
      vocabulary.emplace(spelled(left + right), vocabulary.size());
      json["model"]["merges"].push_back(spelled(left) + ' ' + spelled(right));
    }
    return json;
  }

  /// One that has every substring of `text` as a token, and so shows where it is cut into words.
  static Json with_all_words_of(const std::string& text) {
    Json json = bpe({});
    json["model"]["ignore_merges"] = true;
    Json& vocabulary = json["model"]["vocab"];
    for (size_t begin = 0; begin < text.size(); ++begin) {
      for (size_t size = 2; begin + size <= text.size(); ++size) {
        vocabulary.emplace(spelled(text.substr(begin, size)), vocabulary.size());
      }
    }
    return json;
  }

  Tokenizer load(const Json& json) const {
    return Tokenizer::from_file(folder_.write("tokenizer.json", json.dump()));
  }

  static Words tokens(const Tokenizer& tokenizer, const std::string& text) {
    Words words;
    for (const int32_t id : tokenizer.encode(text)) words.push_back(tokenizer.decode({&id, 1}));
    return words;
  }

  Tokenizer saved_and_loaded(const Tokenizer& tokenizer) const {
    tokenizer.save(folder_.path() / "saved.json");
    return Tokenizer::from_file(folder_.path() / "saved.json");
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Tokenizers, BytesAreTheirOwnIdsEvenIfTheyAreNotUtf8) {
  const Tokenizer tokenizer = saved_and_loaded(Tokenizer::bytes());
  const std::string text{"a\0\xFF \xAD", 5};
  EXPECT_EQ(tokenizer.kind(), Tokenizer::Kind::bytes);
  EXPECT_EQ(tokenizer.encode(text), (Ids{97, 0, 255, 32, 173}));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
  EXPECT_TRUE(throws([&] { tokenizer.decode(Ids{256}); }, "outside a vocabulary of 256"));
}

TEST_F(Tokenizers, CharactersAreNumberedInUnicodesOrder) {
  const Tokenizer tokenizer = saved_and_loaded(Tokenizer::characters("b😀é a\nb"));
  EXPECT_EQ(tokenizer.kind(), Tokenizer::Kind::characters);
  EXPECT_EQ(tokenizer.vocab_size(), 6);
  EXPECT_EQ(tokenizer.encode("😀\né ab"), (Ids{5, 0, 4, 1, 2, 3}));
  EXPECT_EQ(tokenizer.decode(Ids{5, 4, 1}), "😀é ");
  EXPECT_TRUE(throws([&] { tokenizer.encode("aü"); }, "no character \"ü\", which is at byte 1"));
  EXPECT_TRUE(throws([] { Tokenizer::characters("ab\xE9 c"); }, "not UTF-8 at byte 2"));
}

/// BPE by its definition: the earliest rule that fits is applied at its first place, over and over.
Words merged_slowly(const std::string& word, const Pairs& merges) {
  Words parts;
  for (const char byte : word) parts.push_back({byte});
  for (auto rule = merges.begin(); rule != merges.end();) {
    const auto at = std::ranges::adjacent_find(
        parts, [&](const auto& a, const auto& b) { return *rule == std::pair{a, b}; });
    if (at == parts.end()) {
      ++rule;
      continue;
    }
    *at += at[1];
    parts.erase(at + 1);
    rule = merges.begin();
  }
  return parts;
}

TEST_F(Tokenizers, MergesFollowTheDefinitionOnRandomWords) {
  std::mt19937 random{7};
  Words known{"a", "b", "c"};
  Pairs merges;
  while (merges.size() < 60) {
    const std::pair pair{known[random() % known.size()], known[random() % known.size()]};
    if (std::ranges::count(merges, pair) > 0 || (pair.first + pair.second).size() > 5) continue;
    merges.push_back(pair);
    known.push_back(pair.first + pair.second);
  }
  const Tokenizer tokenizer = load(bpe(merges));
  for (int i = 0; i < 500; ++i) {
    std::string word(1 + random() % 40, 'a');
    for (char& letter : word) letter = static_cast<char>('a' + random() % 3);
    ASSERT_EQ(tokens(tokenizer, word), merged_slowly(word, merges)) << word;
  }
}

TEST_F(Tokenizers, AMegabyteOfOneCharacterIsOneWord) {
  const Tokenizer tokenizer = load(bpe({{" ", " "}, {"  ", "  "}}));
  EXPECT_EQ(tokenizer.encode(std::string(1 << 20, ' ')), Ids(1 << 18, 257));
}

TEST_F(Tokenizers, Gpt2CutsWordsNumbersAndSpaces) {
  const std::string text = "I'll pay  12€ für\n\n東京 \u180E";
  EXPECT_EQ(tokens(load(with_all_words_of(text)), text),
            (Words{"I", "'ll", " pay", " ", " 12", "€", " für", "\n", "\n", "東京", " \u180E"}));
  EXPECT_TRUE(throws([&] { load(bpe({})).encode("ab\xED\xA0\x80"); }, "not UTF-8 at byte 2"));
}

TEST_F(Tokenizers, DigitsSplitsAndAPrefixSpace) {
  Json json = with_all_words_of(" ab 1234 cd");
  const auto cut_by = [&](const Json& first, const Json& byte_level) {
    json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {first, byte_level}}};
    json["pre_tokenizer"]["pretokenizers"][1]["type"] = "ByteLevel";
    return tokens(load(json), "ab 1234 cd");
  };
  EXPECT_EQ(
      cut_by({{"type", "Digits"}, {"individual_digits", true}}, {{"add_prefix_space", false}}),
      (Words{"ab", " ", "1", "2", "3", "4", " cd"}));
  EXPECT_EQ(cut_by({{"type", "Digits"}}, {{"add_prefix_space", true}}),
            (Words{" ab", " ", " 1234", " cd"}));
  EXPECT_EQ(
      cut_by({{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", "\\p{N}{1,3}"}}}},
             {{"add_prefix_space", false}, {"use_regex", false}}),
      (Words{"ab ", "123", "4", " cd"}));
}

TEST_F(Tokenizers, AddedTokensAreCutOutAndATemplateIsApplied) {
  Json json = bpe({{"a", "b"}});
  json["model"]["merges"] = Json::parse(R"([["a", "b"]])");
  json["added_tokens"] =
      Json::parse(R"([{"id": 257, "content": "<|end"}, {"id": 258, "content": "<|endoftext|>"}])");
  json["post_processor"] = Json::parse(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"start": {"ids": [257]}}})");
  const Tokenizer tokenizer = saved_and_loaded(load(json));
  EXPECT_EQ(tokenizer.encode("ab<|endoftext|>a<|endb"), (Ids{257, 256, 258, 97, 257, 98}));
  EXPECT_EQ(tokenizer.end_tokens(), Ids{258});
  EXPECT_EQ(tokenizer.vocab_size(), 259);
}

TEST_F(Tokenizers, OtherKindsAreRefusedByName) {
  const std::map<std::string, std::string> patches{
      {R"({"model": {"type": "WordPiece"}})", "model.type is \"WordPiece\""},
      {R"({"model": {"type": null, "unk_id": 0}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout"},
      {R"({"model": {"merges": ["a"]}})", "must be two tokens"},
      {R"({"model": {"merges": ["a z"]}})", "has no token az"},
      {R"({"model": {"vocab": {"a": -1}}})", "model.vocab.a is -1"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Removed"}})", "Removed"},
      {R"({"normalizer": {"type": "NFKC"}})", "NFKC"}};
  for (const auto& entry : patches) {
    Json json = bpe({{"a", "b"}});
    json.merge_patch(Json::parse(entry.first));
    EXPECT_TRUE(throws([&] { load(json); }, entry.second)) << entry.first;
  }
}

TEST(Utf8, AStreamHoldsBackUnfinishedCharactersAndReplacesBadBytes) {
  Utf8Stream stream;
  EXPECT_EQ(stream.add("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.add("\x98"), "");
  EXPECT_EQ(stream.add("\x80\xFFz"), "😀\uFFFDz");
  EXPECT_EQ(stream.add("\xE2\x82z\xC0\x80\xF4\x90"), "\uFFFDz\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(stream.add("\xE2"), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(Utf8, EveryCharacterReadsBack) {
  for (char32_t code = 0; code < 0x110000; ++code) {
    const Utf8Unit unit = first_unit(to_utf8(code));
    const bool surrogate = code >= 0xD800 && code < 0xE000;
    ASSERT_TRUE(surrogate ? unit.kind == Utf8Unit::Kind::invalid : unit.code == code)
        << uint32_t{code};
  }
}

}  // namespace
}  // namespace hs::test
