// An export means to transformers what the run meant here.
#include "run/inference/loaded_model.h"
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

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

TEST_P(Exports, AModelIsMergedAndWrittenInLessMemoryThanItTakes) {
  // Its tables are cut into many pieces, and its other matrices inside Q, K and V.
  const std::string model =
      "--set 'model={vocab_size: 12000, dim: 1024, layers: 1, heads: 8, mlp_dim: 1024, norm: "
      "rmsnorm, position: rope, activation: swiglu, bias: false}' --set optimizer.kind=sgd ";
  ASSERT_TRUE(works(train(model + "--set train.steps=0 --set data.synthetic=fixed_batch && ") +
                    "mv run start && " +
                    train("--set model.init_from=start --set 'lora={rank: 2, tokens: [3, 11999]}' "
                          "--set train.steps=2 --set data.synthetic=fixed_batch")));
  const std::string cap = with_memory(85) + "export OMP_NUM_THREADS=1 && ";
  ASSERT_TRUE(works(cap + "halfstep export run --out merged && halfstep export merged --out again "
                          "&& halfstep export run --adapter --out peft"));
  EXPECT_GT(std::filesystem::file_size(path_of("merged/model.safetensors")), 120'000'000);

  Parameters whole{context()};
  Parameters streamed{context()};
  const SavedModel run{path_of("run")};
  run.load(whole, run.config());
  SavedModel{path_of("again")}.load(streamed);
  for (const auto& [name, weight] : whole.all())
    EXPECT_LT(sum(abs(sub(weight, streamed.at(name)))).item(), 1e-4) << name;
}

TEST_P(Exports, AdaptersOverAQuantizedBaseKeepThatBase) {
  write_llama();
  for (const std::string type : {"nf4", "int8"}) {
    ASSERT_TRUE(works("rm -rf run further full merged peft && " +
                      tune("--set train.steps=8 --set model.frozen_dtype=" + type) +
                      " && halfstep export run --out merged"));
    EXPECT_THAT(text("stderr"), HasSubstr("merged into base as rounded to " + type));
    EXPECT_EQ(json_in("merged/config.json")["adapters_merged_into"],
              (Json{{"base", "base"}, {"frozen_dtype", type}}));
    ASSERT_TRUE(works("halfstep export run --adapter --out peft"));
    EXPECT_THAT(text("stderr"), HasSubstr("trained over base as rounded to " + type));
    ASSERT_TRUE(
        works(tune("--set model.init_from=peft --set train.steps=0", "further") + " && " +
              tune("--set model.init_from=run --set train.steps=0 --set lora.rank=0", "full")));
    const std::string data = " --data chats.jsonl --seq-len 32";
    const double loss = loss_of("run" + data);
    for (const char* model : {"merged", "peft", "further", "full"})
      EXPECT_NEAR(loss_of(model + data), loss, 1e-5) << model << ' ' << type;
  }
}

TEST_P(Exports, AHalfTypeThatWouldEraseAFullFineTuneIsRefused) {
  write_llama();
  const auto fine_tune = [](const std::string& more) {
    return "rm -rf run export && " + tune("--set lora.rank=0 --set train.steps=4 " + more) +
           " && halfstep export run --precision bf16 --out export";
  };
  const auto precision_on_a_gpu = [&] {
    return OpenedModel{{.folder = path_of("run")}}.precision_on(Device::cuda());
  };
  EXPECT_TRUE(refuses(fine_tune("--set optimizer.lr=1e-5"), "to rounding; export in fp32"));
  EXPECT_FALSE(exists("export"));
  EXPECT_EQ(precision_on_a_gpu(), Precision::fp32);
  EXPECT_TRUE(works(fine_tune("--set optimizer.lr=1e-2")));
  EXPECT_TRUE(works(fine_tune("--set optimizer.lr=1e-5 --set amp.precision=bf16")));
  EXPECT_EQ(precision_on_a_gpu(), std::nullopt);
}

}  // namespace
}  // namespace hs::test
