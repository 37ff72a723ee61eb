// What the files beside a tokenizer.json declare.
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

constexpr int32_t kEndOfText = 258;
constexpr int32_t kStart = 259;
constexpr int32_t kEnd = 260;
constexpr int32_t kEos = 261;

class TokenizerFolders : public testing::Test {
 protected:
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

}  // namespace
}  // namespace hs::test
