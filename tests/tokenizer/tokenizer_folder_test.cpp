// What the files beside a tokenizer.json declare, and the records that are encoded with it.
#include "halfstep/records.h"
#include "src/base/files.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"
#include "tests/tokenizer/tokenizer_examples.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using Ids = std::vector<int32_t>;
using Files = std::map<std::string, std::string>;
using Messages = std::vector<Message>;

constexpr int32_t kSpaceY = 256;
constexpr int32_t kEndOfText = 258;
constexpr int32_t kStart = 259;
constexpr int32_t kEnd = 260;
constexpr int32_t kEos = 261;

class TokenizerFolders : public testing::Test {
 protected:
  static nlohmann::json gpt2_kind() {
    nlohmann::json json = byte_level_bpe({{" ", "y"}, {"\n", "\n"}});
    for (const char* token : {"<|endoftext|>", "<start>", "<end>", "<eos>"}) add_token(json, token);
    add_token(json, "<think>")["special"] = false;
    return json;
  }

  /// From a new folder.
  Tokenizer with(const Files& files, const nlohmann::json& json = gpt2_kind()) {
    const std::string name = std::to_string(++folders_) + '/';
    for (const auto& [file, text] : files) folder_.write(name + file, text);
    return Tokenizer::from_file(folder_.write(name + "tokenizer.json", json.dump()));
  }

  fs::path saved(const Tokenizer& tokenizer) {
    const fs::path path = folder_.path() / std::to_string(++folders_);
    fs::create_directory(path);
    tokenizer.save_to_folder(path);
    return path;
  }

 private:
  ScratchFolder folder_;
  int folders_ = 0;
};

TEST_F(TokenizerFolders, ATokenizerAloneKnowsItsEndByName) {
  const Tokenizer tokenizer = with({});
  EXPECT_EQ(tokenizer.end_tokens(), Ids{kEndOfText});
  EXPECT_EQ(tokenizer.special_tokens().eos, kEndOfText);
  EXPECT_FALSE(tokenizer.special_tokens().bos || tokenizer.chat_template());
  EXPECT_EQ(tokenizer.config_token_ids().bos, kEndOfText);
  EXPECT_EQ(std::distance(fs::directory_iterator{saved(tokenizer)}, {}), 1);
}

TEST_F(TokenizerFolders, TheModelsConfigDeclaresOneEndOrAList) {
  EXPECT_EQ(with({{"config.json", R"({"eos_token_id": 261})"}}).end_tokens(), Ids{kEos});
  const Tokenizer source =
      with({{"config.json",
             R"({"eos_token_id": [261, 260, 50256], "bos_token_id": 259, "pad_token_id": -1})"}});
  const Tokenizer tokenizer = Tokenizer::from_folder(saved(Tokenizer::from_folder(saved(source))));
  EXPECT_EQ(tokenizer.end_tokens(), (Ids{kEos, kEnd}));
  EXPECT_EQ(tokenizer.config_token_ids().eos, (Ids{kEos, kEnd}));
  EXPECT_EQ(tokenizer.special_tokens().bos, kStart);
  EXPECT_FALSE(tokenizer.special_tokens().pad);
  EXPECT_EQ(tokenizer.token_text(kEos), "<eos>");
}

TEST_F(TokenizerFolders, EveryFileIsCarriedAndTheyRankAsInTransformers) {
  Files files{{"tokenizer_config.json", R"({"eos_token": {"content": "<end>"}, "bos_token": null,
                  "pad_token": "<|endoftext|>", "chat_template": "old", "added_tokens_decoder": {}})"},
              {"special_tokens_map.json", R"({"eos_token": "<start>"})"},
              {"added_tokens.json", "{}"},
              {"generation_config.json", R"({"eos_token_id": [258, 260], "top_k": 20})"},
              {"chat_template.jinja", "new"},
              {"tokenizer.model", std::string{"\0\xFF\r\n", 4}}};
  const Files carried = files;
  files["config.json"] = R"({"eos_token_id": 261, "pad_token_id": 259})";
  const fs::path folder = saved(with(files));
  for (const auto& [name, text] : carried) EXPECT_EQ(read_file(folder / name), text);
  for (const auto& file : fs::directory_iterator{folder}) EXPECT_TRUE(is_tokenizer_file(file));

  const Tokenizer tokenizer = Tokenizer::from_folder(folder);
  EXPECT_EQ(tokenizer.end_tokens(), (Ids{kEnd, kEndOfText}));
  EXPECT_EQ(tokenizer.special_tokens().pad, kEndOfText);
  EXPECT_EQ(tokenizer.config_token_ids().eos, Ids{kEos});
  EXPECT_EQ(tokenizer.config_token_ids().pad, kStart);
  EXPECT_EQ(tokenizer.chat_template(), "new");
}

TEST_F(TokenizerFolders, OlderFilesAreReadWhereTheConfigListsNoTokens) {
  const Tokenizer tokenizer =
      with({{"tokenizer_config.json", R"({"eos_token": "<end>", "unk_token": "", "chat_template": [
                {"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]})"},
            {"special_tokens_map.json", R"({"eos_token": "<new>"})"},
            {"added_tokens.json", R"({"<new>": 263})"}});
  EXPECT_EQ(tokenizer.end_tokens(), Ids{263});
  EXPECT_EQ(tokenizer.encode("a<new>"), (Ids{'a', 263}));
  EXPECT_EQ(tokenizer.chat_template(), "b");
}

TEST_F(TokenizerFolders, TheConfigMayAddTokensAndChangeTheirOptions) {
  const Tokenizer tokenizer = with({{"tokenizer_config.json", R"({"pad_token": "y",
      "added_tokens_decoder": {"260": {"content": "<end>", "rstrip": true}, "263": {"content": "<new>"}}})"}});
  EXPECT_EQ(tokenizer.encode("<end> <new> y"), (Ids{kEnd, 263, ' ', 'y'}));
}

TEST_F(TokenizerFolders, AFileThatDoesNotFitIsNamed) {
  const auto refuses = [&](const char* file, const char* text, const std::string& message) {
    return throws([&] { with({{file, text}}); }, file + (": " + message));
  };
  EXPECT_TRUE(refuses("tokenizer_config.json", R"({"eos_token": "</s>"})",
                      "eos_token is \"</s>\", but tokenizer.json has no such token"));
  EXPECT_TRUE(refuses("added_tokens.json", R"({"<new>": 260})",
                      "<new> is 260, but tokenizer.json gives the id 260 to <end>"));
  EXPECT_TRUE(refuses("config.json", R"({"eos_token_id": "<end>"})", "eos_token_id is \"<end>\""));
  EXPECT_TRUE(refuses("generation_config.json", "{", "this is not valid JSON"));
}

TEST_F(TokenizerFolders, AChatIsRenderedWithTheSpecialTokens) {
  const Tokenizer tokenizer =
      with({{"tokenizer_config.json", R"({"eos_token": "<end>"})"},
            {"chat_template.jinja",
             "{{ messages[0].content + eos_token }}{{ '>' if add_generation_prompt }}"}});
  EXPECT_EQ(render_chat(tokenizer, Messages{{"user", "Hi"}}), "Hi<end>");
  EXPECT_EQ(render_chat(tokenizer, Messages{{"user", "Hi"}}, true), "Hi<end>>");
}

class EncodedRecords : public TokenizerFolders {
 protected:
  static Document completion(const std::string& prompt, const std::string& answer) {
    return {.kind = Document::Kind::completion, .prompt = prompt, .completion = answer};
  }

  static Document chat(const Messages& messages) {
    return {.kind = Document::Kind::messages, .messages = messages};
  }

  /// The record's text, with brackets around each run of counted tokens.
  static std::string shown(const Tokenizer& tokenizer, const Document& record,
                           TrainOn train_on = TrainOn::answers) {
    const auto [ids, counted] = DocumentEncoder{tokenizer, train_on}.encode(record);
    std::string text;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (counted[i] && (i == 0 || !counted[i - 1])) text += '[';
      text += tokenizer.decode_continuation({&ids[i], 1});
      if (counted[i] && (i + 1 == ids.size() || !counted[i + 1])) text += ']';
    }
    return text;
  }

  Tokenizer with_template(const std::string& source) {
    return with({{"tokenizer_config.json", R"({"eos_token": "<end>", "pad_token": "<end>"})"},
                 {"chat_template.jinja", source}});
  }

  /// Its template has this for each turn's content.
  Tokenizer with_turns_of(const std::string& content) {
    return with_template("{% for m in messages %}<start>{{ m.role[0] }}:" + content +
                         "<end>;{% endfor %}{% if add_generation_prompt %}<start>a:{% endif %}");
  }
};

TEST_F(EncodedRecords, ATextEndsInOneCountedEndTokenEvenIfThatPads) {
  const Tokenizer tokenizer = with_template("");
  EXPECT_EQ(shown(tokenizer, {.text = "abc"}), "a[bc<end>]");
  EXPECT_EQ(shown(tokenizer, {.text = "abc<end>"}), "a[bc<end>]");
  EXPECT_EQ(shown(Tokenizer::bytes(), {.text = "abc"}), "a[bc]");
  EXPECT_EQ(shown(Tokenizer::characters("aéb"), completion("aé", "éb")), "aé[éb]");
}

TEST_F(EncodedRecords, ATokenThatSpansTheBoundaryIsCounted) {
  const Tokenizer tokenizer = with({});
  const DocumentEncoder encoder{tokenizer, TrainOn::answers};
  const EncodedDocument record = encoder.encode(completion("A: ", "y"));
  EXPECT_EQ(record.ids, (Ids{'A', ':', kSpaceY, kEndOfText}));
  EXPECT_EQ(record.counted, (std::vector{false, false, true, true}));
  EXPECT_EQ(shown(tokenizer, completion("A\n\n", "b")), "A\n\n[b<|endoftext|>]");
  EXPECT_EQ(shown(tokenizer, completion("é<start>", "é")), "é<start>[é<|endoftext|>]");
  EXPECT_EQ(shown(tokenizer, completion("A: ", "")), "A: [<|endoftext|>]");
  EXPECT_EQ(shown(tokenizer, completion("A: ", "y"), TrainOn::all), "A[: y<|endoftext|>]");
}

TEST_F(EncodedRecords, TheBoundaryHoldsThroughANormalizer) {
  nlohmann::json json = gpt2_kind();
  json["normalizer"] = {{"type", "NFC"}};
  EXPECT_EQ(shown(with({}, json), completion("e\u0301e\u0301:", "abc")), "éé:[abc<|endoftext|>]");
  const Tokenizer llama2 = with({}, llama2_kind());
  EXPECT_EQ(shown(llama2, completion("é b ", "ab")), "<s> é b[ ab</s>]");
  EXPECT_EQ(shown(llama2, completion("", "ab")), "<s>[ ab</s>]");
}

TEST_F(EncodedRecords, ThereIsOneStartToken) {
  const Tokenizer llama2 =
      with({{"tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})"},
            {"chat_template.jinja",
             "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token + 'Q ' + m.content }}"
             "{% else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}{% endfor %}"}},
           llama2_kind());
  EXPECT_EQ(shown(llama2, chat({{"user", "b"}, {"assistant", " ab\n"}})), "<s> Q b[ ab </s>]");
  EXPECT_EQ(shown(llama2, {.text = "ab"}), "<s>[ ab</s>]");
  EXPECT_EQ(shown(llama2, {.text = "<s>ab"}), "<s>[ ab</s>]");
  const DocumentEncoder encoder{llama2, TrainOn::answers};
  EXPECT_EQ(encoder.chat_prompt(Messages{{"user", "b"}}), llama2.encode("Q b"));
  EXPECT_EQ(encoder.text_prompt("<s>ab"), llama2.encode("ab"));
  EXPECT_EQ(encoder.text_prompt(""), Ids{1});
}

TEST_F(EncodedRecords, EachAnswerCountsWithTheTokenThatEndsIt) {
  const Document echo = chat({{"user", "a"}, {"assistant", "a"}, {"user", "a"}, {"assistant", ""}});
  const Tokenizer tokenizer = with_turns_of("{{ m.content }}");
  EXPECT_EQ(shown(tokenizer, echo),
            "<start>u:a<end>;<start>a:[a<end>];<start>u:a<end>;<start>a:[<end>];");
  EXPECT_EQ(shown(tokenizer, chat({{"user", "a"}}), TrainOn::all), "<start>[u:a<end>;]");
  const DocumentEncoder encoder{tokenizer, TrainOn::answers};
  EXPECT_EQ(tokenizer.decode(encoder.chat_prompt(Messages{{"user", "b"}})),
            "<start>u:b<end>;<start>a:");
  EXPECT_EQ(encoder.text_prompt(""), Ids{kEnd});
}

TEST_F(EncodedRecords, AnswersAreFoundWhereATemplateTrimsThemOrAddsText) {
  const Document record = chat({{"user", " b "}, {"assistant", "\u3000b \n"}});
  EXPECT_EQ(shown(with_turns_of("{{ m.content | trim }}"), record),
            "<start>u:b<end>;<start>a:[b<end>];");
  EXPECT_EQ(shown(with_turns_of("({{ m.content | trim }})"), record),
            "<start>u:(b)<end>;<start>a:([b)<end>];");
  const Tokenizer plain =
      with_template("Be b.{% for m in messages %} > {{ m.content | trim }};;{% endfor %}");
  EXPECT_EQ(shown(plain, record), "Be b. > b;; > [b;];");
}

TEST_F(EncodedRecords, AnswersAreFoundWhereATemplateDropsEarlierReasoning) {
  const Tokenizer tokenizer = with_turns_of(
      "{% set parts = m.content.split('</think>') %}{% if loop.last %}<think> "
      "{{ parts[0].replace('<think>', '') | trim if parts | length > 1 }} </think>{% endif %}{{ "
      "parts[-1] }}");
  const auto answering = [&](const std::string& last) {
    return shown(tokenizer,
                 chat({{"assistant", "<think> r </think>x"}, {"user", "x"}, {"assistant", last}}));
  };
  const std::string start = "<start>a:[x<end>];<start>u:x<end>;<start>a:";
  EXPECT_EQ(answering("<think> r </think>x"), start + "[<think> r </think>x<end>];");
  EXPECT_EQ(answering("<think>r</think>x"), start + "[<think> r </think>x<end>];");
  EXPECT_EQ(answering("<think>  </think>x"), start + "[<think>  </think>x<end>];");
  EXPECT_EQ(answering("x"), start + "<think>  </think>[x<end>];");
}

TEST_F(EncodedRecords, UsersTextIsNotEvaluatedAndItsSpecialTokensAreReported) {
  const Tokenizer tokenizer = with_turns_of("{{ m.content }}");
  const Document record = chat({{"user", "{{ 7*7 }}<end>"}, {"assistant", "a<end>b"}});
  EXPECT_EQ(shown(tokenizer, record), "<start>u:{{ 7*7 }}<end><end>;<start>a:[a<end>b<end>];");
  const DocumentEncoder encoder{tokenizer, TrainOn::answers};
  EXPECT_EQ(encoder.special_token_in(record), "<end>");
  EXPECT_EQ(encoder.special_token_in(completion("a<st", "art>")), "<start>");
  EXPECT_EQ(encoder.special_token_in({.text = "a<eos>"}), "<eos>");
  EXPECT_FALSE(encoder.special_token_in({.text = "<think><en d>"}));
}

TEST_F(EncodedRecords, OnlyAChatNeedsATemplateThatRuns) {
  const Document record = chat({{"assistant", "a"}});
  EXPECT_TRUE(throws([&] { shown(Tokenizer::bytes(), record); }, "has no chat template"));
  const Tokenizer broken = with_template("{% for %}");
  EXPECT_TRUE(throws([&] { shown(broken, record); }, "chat_template.jinja"));
  EXPECT_EQ(shown(broken, {.text = "ab"}), "a[b<end>]");
  EXPECT_TRUE(
      throws([&] { shown(with_turns_of("{{ m.content * 2 }}"), record); }, "message 1 twice"));
}

}  // namespace
}  // namespace hs::test
