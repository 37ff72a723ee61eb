#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <random>

#include "halfstep/data.h"
#include "src/base/utf8.h"
#include "tests/support/command_test.h"
#include "tests/support/compare.h"
#include "tests/tokenizer/tokenizer_examples.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;
using Words = std::vector<std::string>;

class Tokenizers : public testing::Test {
 protected:
  /// One that has every substring of `text` as a token, and so shows where it is cut into words.
  static Json with_all_words_of(const std::string& text) {
    Json json = byte_level_bpe({});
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

  static Words spellings(const Tokenizer& tokenizer, const std::string& text) {
    Words words;
    for (const int32_t id : tokenizer.encode(text)) words.push_back(tokenizer.token_text(id));
    return words;
  }

  static Json split_by(const std::string& regex) {
    return {{"type", "Sequence"},
            {"pretokenizers",
             {{{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", regex}}}},
              {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}}}}};
  }

  Words words_found_by(const std::string& regex, const std::string& text) const {
    Json json = with_all_words_of(text);
    json["pre_tokenizer"] = split_by(regex);
    return tokens(load(json), text);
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
  const Tokenizer tokenizer = load(byte_level_bpe(merges));
  for (int i = 0; i < 500; ++i) {
    std::string word(1 + random() % 40, 'a');
    for (char& letter : word) letter = static_cast<char>('a' + random() % 3);
    ASSERT_EQ(tokens(tokenizer, word), merged_slowly(word, merges)) << word;
  }
  // A long word is merged a block at a time, whatever the order of the rules.
  for (int i = 0; i < 2; ++i) {
    std::string word(700, 'a');
    for (char& letter : word) letter = static_cast<char>('a' + random() % 3);
    ASSERT_EQ(tokens(load(byte_level_bpe(merges)), word), merged_slowly(word, merges)) << word;
    std::ranges::shuffle(merges, random);
  }
}

TEST_F(Tokenizers, TheEndOfALongWordCanChangeItsStart) {
  // Each character pairs with the next, and the last pair comes first.
  constexpr char32_t kFirst = 0x4E00;
  Json json = llama2_kind();
  std::string word;
  for (char32_t code = kFirst + 600; code >= kFirst; --code) {
    Json& vocabulary = json["model"]["vocab"];
    vocabulary.emplace(to_utf8(code), vocabulary.size());
    if (!word.empty()) {
      vocabulary.emplace(to_utf8(code) + to_utf8(code + 1), vocabulary.size());
      json["model"]["merges"].push_back(Json::array({to_utf8(code), to_utf8(code + 1)}));
    }
    word.insert(0, to_utf8(code));
  }
  Words expected{"<s>", "▁", to_utf8(kFirst)};
  for (char32_t code = kFirst + 1; code < kFirst + 600; code += 2) {
    expected.push_back(to_utf8(code) + to_utf8(code + 1));
  }
  EXPECT_EQ(spellings(load(json), word), expected);
}

TEST_F(Tokenizers, AMegabyteOfOneCharacterIsOneWord) {
  const Tokenizer tokenizer = load(byte_level_bpe({{" ", " "}, {"  ", "  "}}));
  EXPECT_EQ(tokenizer.encode(std::string(1 << 20, ' ')), Ids(1 << 18, 257));
}

TEST_F(Tokenizers, Gpt2CutsWordsNumbersAndSpaces) {
  const std::string text = "I'll pay  12€ für\n\n東京 \u180E";
  EXPECT_EQ(tokens(load(with_all_words_of(text)), text),
            (Words{"I", "'ll", " pay", " ", " 12", "€", " für", "\n", "\n", "東京", " \u180E"}));
  EXPECT_TRUE(
      throws([&] { load(byte_level_bpe({})).encode("ab\xED\xA0\x80"); }, "not UTF-8 at byte 2"));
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
  const auto split_at_digits = [&](const char* behavior, bool invert) {
    return cut_by({{"type", "Split"},
                   {"behavior", behavior},
                   {"invert", invert},
                   {"pattern", {{"Regex", "[1-3]"}}}},
                  {{"add_prefix_space", false}, {"use_regex", false}});
  };
  EXPECT_EQ(split_at_digits("MergedWithPrevious", false), (Words{"ab 1", "2", "3", "4 cd"}));
  EXPECT_EQ(split_at_digits("Removed", false), (Words{"ab ", "4 cd"}));
  EXPECT_EQ(split_at_digits("Removed", true), (Words{"1", "2", "3"}));
}

TEST_F(Tokenizers, AddedTokensAreCutOutAndATemplateIsApplied) {
  Json json = byte_level_bpe({{"a", "b"}});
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

TEST_F(Tokenizers, PatternsAreInOnigurumasDialect) {
  EXPECT_EQ(words_found_by(R"([\p{L}&&[^a]]+)", "bcad&e"), (Words{"bc", "a", "d", "&", "e"}));
  EXPECT_EQ(words_found_by(R"(\p{Han}+)", "東。京x"), (Words{"東", "。", "京", "x"}));
  EXPECT_EQ(words_found_by(R"(\w+)", "e\u0301‿x y"), (Words{"e\u0301‿x", " ", "y"}));
  EXPECT_EQ(words_found_by(R"(\h+)", "fa1 z"), (Words{"fa1", " z"}));
  EXPECT_EQ(words_found_by(R"(\b)", "ab, é"), (Words{"ab", ", ", "é"}));
  EXPECT_TRUE(
      throws([&] { words_found_by("(a", "a"); }, "tokenizer.json: Oniguruma cannot compile"));
  EXPECT_TRUE(throws([&] { words_found_by(R"((a|aa)+\1[bc]\b)", std::string(60, 'a') + "bb"); },
                     "Oniguruma cannot run"));
}

TEST_F(Tokenizers, TheUsualPatternsFindTheWordsThatTheirPublishedFormsDo) {
  const auto llama3_kind = [](const std::string& number) {
    return R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + number +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  };
  const Words parts{" ",  " ",  " ", "\n", "\r", "\t", "\u00A0", "\u3000", "\u2003", "\x1C", "'",
                    "'s", "LL", "a", "é",  "東", "1",  "23",     "½",      ".",      "—",    "😀"};
  std::mt19937 random{3};
  std::string text;
  for (int i = 0; i < 3000; ++i) text += parts[random() % parts.size()];
  for (const std::string& regex :
       {std::string{
            R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"},
        llama3_kind(R"(\p{N}{1,3})"), llama3_kind(R"(\p{N})")}) {
    Json json = with_all_words_of("");
    Json& vocabulary = json["model"]["vocab"];
    Words expected;
    Pattern::regex(regex).split(text, [&](std::string_view word, bool /*matched*/) {
      vocabulary.emplace(spelled(expected.emplace_back(word)), vocabulary.size());
    });
    json["pre_tokenizer"] = split_by(regex);
    const Tokenizer tokenizer = load(json);
    EXPECT_TRUE(rules_of(tokenizer).pre_tokenizer.usual_words());
    EXPECT_EQ(tokens(tokenizer, text), expected);
  }
}

TEST(Oniguruma, DoesNotStandInForTheCLibrarysRegcomp) {
  Dl_info found{};
  ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "regcomp"), &found), 0);
  EXPECT_EQ(std::string{found.dli_fname}.find("libonig"), std::string::npos) << found.dli_fname;
}

TEST(AddedTokens, AHundredThousandAreFound) {
  std::vector<AddedToken> reserved;
  reserved.reserve(100'000);
  for (int32_t id = 0; id < 100'000; ++id) {
    reserved.push_back({"<|reserved_" + std::to_string(id) + "|>", id});
  }
  Ids found;
  AddedTokenFinder{std::move(reserved)}.split(
      "<|reserved_99999|><|reserved_100000|><|reserved_0|>",
      [&](std::string_view, const AddedToken* token) { found.push_back(token ? token->id : -1); });
  EXPECT_EQ(found, (Ids{99'999, -1, 0}));
}

TEST_F(Tokenizers, AFileMayAddMoreTokensThanARegexCouldHold) {
  Json json = byte_level_bpe({});
  for (int i = 0; i < 1100; ++i) {
    add_token(json, "<|reserved_special_token_" + std::to_string(i) + "|>");
  }
  EXPECT_EQ(load(json).encode("<|reserved_special_token_1099|>a"), (Ids{256 + 1099, 'a'}));
}

TEST_F(Tokenizers, AddedTokensTakeSpacesAndRespectWords) {
  Json json = byte_level_bpe({});
  add_token(json, "<l>")["lstrip"] = true;
  add_token(json, "<r>")["rstrip"] = true;
  add_token(json, "ab")["single_word"] = true;
  const Tokenizer tokenizer = load(json);
  EXPECT_EQ(tokens(tokenizer, "x \u3000<l> <r>\n\u00A0y"), (Words{"x", "<l>", " ", "<r>", "y"}));
  EXPECT_EQ(tokens(tokenizer, "<r>  <l>"), (Words{"<r>", "<l>"}));
  EXPECT_EQ(tokens(tokenizer, "ab-ab_ ab"), (Words{"ab", "-", "a", "b", "_", " ", "ab"}));
}

TEST_F(Tokenizers, RobertasKindPutsTokensAroundAText) {
  Json json = byte_level_bpe({});
  add_token(json, "<s>");
  add_token(json, "</s>");
  add_token(json, "<mask>")["lstrip"] = true;
  json["model"]["dropout"] = 0.0;
  json["post_processor"] =
      Json::parse(R"({"type": "RobertaProcessing", "cls": ["<s>", 256], "sep": ["</s>", 257]})");
  EXPECT_EQ(load(json).encode("a <mask>"), (Ids{256, 'a', 258, 257}));
  EXPECT_EQ(load(json).encode_plain("a <mask>"), (Ids{'a', 258}));
}

TEST_F(Tokenizers, APairFollowsTheTemplateAndTheLongerTextIsCutFirst) {
  Json json = byte_level_bpe({});
  EXPECT_EQ(load(json).encode_input("a", "b").token_types, (Ids{0, 1}));
  json["post_processor"] =
      Json::parse(R"({"type": "RobertaProcessing", "cls": ["<", 60], "sep": [">", 62]})");
  EXPECT_EQ(load(json).encode_input("a", "b").ids, (Ids{'<', 'a', '>', '>', 'b', '>'}));
  EXPECT_EQ(load(json).encode_input("a", "b").token_types, Ids(6, 0));

  json["post_processor"]["type"] = "BertProcessing";
  const Tokenizer bert = load(json);
  EXPECT_EQ(bert.encode_input("a", "").token_types, (Ids{0, 0, 0, 1}));
  const auto cut = [&](const char* text, std::optional<std::string_view> pair, int64_t length) {
    const EncodedInput input = bert.encode_input(text, pair, length);
    return bert.decode(input.ids) + (input.truncated ? " cut" : "");
  };
  EXPECT_EQ(cut("abc", std::nullopt, 5), "<abc>");
  EXPECT_EQ(cut("abc", std::nullopt, 4), "<ab> cut");
  EXPECT_EQ(cut("abcdef", "x", 8), "<abcd>x> cut");
  EXPECT_EQ(cut("abcde", "wxyz", 8), "<abc>wx> cut");
  EXPECT_EQ(cut("abcd", "wxyz", 8), "<ab>wxy> cut");
  EXPECT_TRUE(throws([&] { cut("a", "b", 2); }, "cannot hold the 3 special tokens"));
}

TEST_F(Tokenizers, TextIsNormalizedAfterRawTokensAreCutOutAndBeforeTheOthers) {
  Json json = byte_level_bpe({});
  json["normalizer"] = Json::parse(R"({"type": "Sequence", "normalizers": [{"type": "NFC"},
      {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}]})");
  add_token(json, "o\u0301");
  add_token(json, "a\u0301")["normalized"] = true;
  const Tokenizer tokenizer = load(json);
  EXPECT_EQ(tokenizer.encode("o\u0301\u00E1a\u0301"), (Ids{256, 257, 257}));
  const auto normalized = [&](const std::string& text) {
    return tokenizer.decode(tokenizer.encode(text));
  };
  EXPECT_EQ(normalized("e\u0301   \u1100\u1161"), "\u00E9 \uAC00");
  // Unicode 13 composes these two, but the tokenizers package has Unicode 9.
  EXPECT_EQ(normalized("\U00011935\U00011930"), "\U00011935\U00011930");
  std::string apart;
  std::string composed;
  std::string marks;
  for (int i = 0; i < 10'000; ++i) {
    apart += "e\u0301";
    composed += "\u00E9";
    marks += "\u0301";
  }
  EXPECT_EQ(normalized(composed + apart), composed + composed);
  EXPECT_TRUE(throws([&] { tokenizer.encode(marks); }, "over 8192 bytes of combining marks"));
}

TEST_F(Tokenizers, Llama2sKindMarksSpacesAndFallsBackToBytes) {
  Json json = llama2_kind();
  EXPECT_EQ(spellings(load(json), "ab  ab\né</s>a"),
            (Words{"<s>", "▁ab", "▁", "▁ab", "<0x0A>", "<0xC3>", "<0xA9>", "</s>", "▁a"}));
  EXPECT_EQ(spellings(load(json), " a"), (Words{"<s>", "▁", "▁a"}));
  EXPECT_EQ(spellings(load(json), ""), Words{"<s>"});

  const auto with_metaspace = [&](const char* scheme, bool split, const std::string& text) {
    json["normalizer"] = nullptr;
    json["pre_tokenizer"] = {
        {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", split}};
    return spellings(load(json), text);
  };
  EXPECT_EQ(with_metaspace("first", false, "a</s>a"), (Words{"<s>", "▁a", "</s>", "a"}));
  EXPECT_EQ(with_metaspace("always", false, " a</s>a"), (Words{"<s>", "▁a", "</s>", "▁a"}));
  EXPECT_EQ(with_metaspace("never", false, "a  b"), (Words{"<s>", "a", "▁▁", "b"}));
  EXPECT_EQ(with_metaspace("never", true, "a  b"), (Words{"<s>", "a", "▁", "▁", "b"}));
}

TEST_F(Tokenizers, ATokenMaySpanASpace) {
  Json json = llama2_kind();
  json["model"]["vocab"].emplace("b▁a", json["model"]["vocab"].size());
  json["model"]["merges"].push_back("b ▁a");
  EXPECT_EQ(spellings(load(json), "bb a"), (Words{"<s>", "▁", "b", "b▁a"}));
}

TEST_F(Tokenizers, WithoutByteFallbackACharacterIsUnknown) {
  Json json = llama2_kind();
  json["model"]["byte_fallback"] = false;
  EXPECT_EQ(spellings(load(json), "aé東b"), (Words{"<s>", "▁a", "<unk>", "b"}));
  json["model"]["fuse_unk"] = false;
  EXPECT_EQ(spellings(load(json), "aé東"), (Words{"<s>", "▁a", "<unk>", "<unk>"}));
}

TEST_F(Tokenizers, OnlyTheStartOfATextLosesItsSpace) {
  Json json = llama2_kind();
  for (const Json& decoder : {json["decoder"], Json::parse(R"({"type": "Sequence", "decoders": [
           {"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"}]})")}) {
    json["decoder"] = decoder;
    const Tokenizer tokenizer = load(json);
    const Ids ids = tokenizer.encode_plain("ab  a\né");
    EXPECT_EQ(tokenizer.decode(ids), "ab  a\né");
    std::string printed;
    for (const int32_t id : ids) printed += tokenizer.decode_continuation({&id, 1});
    EXPECT_EQ(printed, " ab  a\né");
  }
}

TEST_F(Tokenizers, OtherKindsAreRefusedByName) {
  const std::map<std::string, std::string> patches{
      {R"({"model": {"type": "WordLevel"}})", "model.type is \"WordLevel\""},
      {R"({"model": {"type": null, "unk_id": 0}})",
       "Unigram, but only BPE is supported after ByteLevel"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": {"merges": ["a"]}})", "must be two tokens"},
      {R"({"model": {"merges": ["a z"]}})", "has no token az"},
      {R"({"model": {"vocab": {"a": -1}}})", "model.vocab.a is -1"},
      {R"({"normalizer": {"type": "NFKC"}})", "normalizer.type is \"NFKC\""},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "__"}})", "one character"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}})", "Contiguous"},
      {R"({"pre_tokenizer": null, "decoder": {"type": "CTC"}})", "decoder.type"},
      {R"({"post_processor": {"type": "Other"}})", "post_processor.type"},
      {R"({"added_tokens": [{"id": 300, "content": ")" + std::string(1025, 'a') + "\"}]}",
       "the limit is 1024 bytes"}};
  for (const auto& entry : patches) {
    Json json = byte_level_bpe({{"a", "b"}});
    json.merge_patch(Json::parse(entry.first));
    EXPECT_TRUE(throws([&] { load(json); }, entry.second)) << entry.first;
  }
}

HS_SUITE(TokenizeCommand, CommandTest, kCpuOnly);

TEST_P(TokenizeCommand, AnEndlessWordTakesAFewBytesForEachByte) {
  constexpr int kBytes = 2 << 20;
  folder().write("gpt2.json", byte_level_bpe({{"a", "b"}, {" ", " "}}).dump());
  folder().write("llama2.json", llama2_kind().dump());
  std::string letters;
  while (letters.size() < kBytes) letters += "ab";
  folder().write("letters", letters);
  folder().write("spaces", std::string(kBytes, ' '));
  const std::string start = with_memory(30) + "halfstep tokenize ";
  for (const char* rest :
       {"letters --tokenizer gpt2.json --out a", "spaces --tokenizer gpt2.json --out b",
        "letters --tokenizer llama2.json --out c"}) {
    EXPECT_EQ(shell(start + rest), 0) << text("stderr");
  }
  EXPECT_EQ(Tokens::from_token_file(folder().path() / "a/tokens-000000.bin").size(), kBytes / 2);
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
