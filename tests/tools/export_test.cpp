// An export means to transformers what the run meant here.
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

HS_SUITE(Exports, FolderTest, kCpuOnly);

TEST_P(Exports, AModelWithQkvBiasIsNoQwen2UnlessItsTokenizerIsQwens) {
  write_story();
  ASSERT_TRUE(works("halfstep tokenize story.txt --train-bpe 270 --out tokens"));
  const auto export_with = [&](const std::string& more) {
    return "rm -rf run export && " +
           train(
               "--set 'model={vocab_size: auto, norm: rmsnorm, position: rope, activation: "
               "swiglu, bias: false, qkv_bias: true}' --set data.path=story.txt "
               "--set train.steps=5 " +
               more + " && halfstep export run --out export");
  };
  for (const std::string tokenizer : {"tokens/tokenizer.json", "byte", "char"}) {
    ASSERT_TRUE(works(export_with("--set data.tokenizer=" + tokenizer)));
    EXPECT_EQ(json_in("export/config.json")["model_type"], "llama");
    EXPECT_EQ(json_in("export/tokenizer_config.json")["tokenizer_class"],
              "PreTrainedTokenizerFast");
    EXPECT_NEAR(loss_of("export --data story.txt --seq-len 16"), loss_of("run --data story.txt"),
                1e-6);
  }
  EXPECT_TRUE(refuses(export_with("--set 'model={heads: 3, head_dim: 8}'"), "is not Qwen's"));

  patch("tokens/tokenizer.json", R"json({"normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
       "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})json");
  ASSERT_TRUE(works(export_with("--set data.tokenizer=tokens/tokenizer.json")));
  EXPECT_EQ(json_in("export/config.json")["model_type"], "qwen2");
}

TEST_P(Exports, AClassThatWouldRebuildTheTokenizerIsReplaced) {
  write_llama();
  for (const char* name : {"Qwen2Tokenizer", "LlamaTokenizer"}) {
    patch("base/tokenizer_config.json", Json{{"tokenizer_class", name}, {"mine", 1}}.dump());
    ASSERT_TRUE(works("rm -rf export && halfstep export base --out export"));
    EXPECT_EQ(json_in("export/tokenizer_config.json")["tokenizer_class"],
              "PreTrainedTokenizerFast");
    EXPECT_EQ(json_in("export/tokenizer_config.json")["mine"], 1);
  }
}

TEST_P(Exports, TheFilesOfOlderTokenizerClassesGoThroughARun) {
  write_encoder_files(folder());
  const std::string pieces{"\x0A\x00\xFF", 3};
  folder().write("t5/spiece.model", pieces);
  ASSERT_TRUE(
      works("train --config seq2seq.yaml --set model.init_from=t5 --set data.path=pairs.csv --set "
            "train.steps=1 --set device=cpu --set train.out_dir=run && rm -r t5 && "
            "halfstep export run --out t5"));
  EXPECT_EQ(text("t5/spiece.model"), pieces);

  // The second export has only a tokenizer.json to write its vocab.txt from.
  const std::string words = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nplay\n##ing\n";
  folder().write("bert/vocab.txt", words);
  ASSERT_TRUE(works("rm bert/tokenizer*.json && halfstep export bert --out first"));
  EXPECT_EQ(text("first/vocab.txt"), words);
  ASSERT_TRUE(works("rm first/vocab.txt && halfstep export first --out second"));
  EXPECT_EQ(text("second/vocab.txt"), words);
}

}  // namespace
}  // namespace hs::test
