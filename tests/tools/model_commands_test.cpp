#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

class ModelCommandTest : public TrainTest {
 protected:
  static std::string halfstep(const std::string& command) {
    return "halfstep " + command + " --device " + to_string(device()) + " --precision " +
           std::string{name_of(precision())};
  }

  Json json_from(const std::string& command) const {
    EXPECT_EQ(shell(command + " --json"), 0) << text("stderr");
    return Json::parse(text("stdout"));
  }
};

HS_SUITE(FromTextToModel, ModelCommandTest, kBackendsAndTypes);

TEST_P(FromTextToModel, TokenizeTrainEvaluateGenerateExportAndFineTune) {
  std::string story;
  for (int i = 0; i < 200; ++i) story += "naïve fox → 東京 😀. ";
  folder().write("texts/story.txt", story);
  ASSERT_EQ(
      shell("halfstep tokenize texts --tokenizer char --out ids --tokens-per-file 999 && " +
            train("--set 'model={vocab_size: auto, kv_heads: 1, mlp_dim: 48}' --set data.path=ids "
                  "--set 'train={steps: 100, recompute: true}' --set schedule.warmup_steps=5",
                  "llama")),
      0)
      << text("stderr");
  const double val_loss = summary()["val_loss"];
  EXPECT_LT(val_loss, 0.2);
  const Json evaluated = json_from(halfstep("eval run --batch 8"));
  EXPECT_EQ(evaluated["loss"], val_loss);
  EXPECT_NEAR(evaluated["perplexity"], std::exp(val_loss), 1e-5);

  ASSERT_EQ(shell("halfstep export run --out shared && rm -r ids && mv run first"), 0)
      << text("stderr");
  for (const std::string model : {"first", "shared"}) {
    ASSERT_EQ(
        shell(halfstep("generate " + model + " --prompt 'naïve' --temperature 0 --max-tokens 22")),
        0)
        << text("stderr");
    EXPECT_EQ(text("stdout"), "naïve fox → 東京 😀. naïve fox\n");
  }
  EXPECT_EQ(json_from(halfstep("eval shared --data texts"))["loss"],
            json_from(halfstep("eval first --data texts"))["loss"]);

  ASSERT_EQ(shell(train("--set model.init_from=shared --set data.path=texts --set train.steps=1")),
            0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("model.position: learned -> rope"));
  EXPECT_LT(metrics()[0]["loss"], 0.2);
  EXPECT_EQ(shell("rm -r shared && train --resume run --set train.steps=2"), 0) << text("stderr");
}

HS_SUITE(ModelCommands, ModelCommandTest, kBackends);

TEST_P(ModelCommands, AnUntrainedByteModelStillWritesValidUtf8) {
  ASSERT_EQ(shell(train("--set train.steps=0 --set model.vocab_size=2000 && ") +
                  halfstep("generate run --max-tokens 300") + " >sample"),
            0)
      << text("stderr");
  EXPECT_THAT(text("sample"), HasSubstr("\uFFFD"));
  EXPECT_EQ(shell("iconv -f utf-8 -t utf-32 sample"), 0);
}

TEST_P(ModelCommands, MistakesExitWithTwoAndSayWhy) {
  write_story();
  ASSERT_EQ(shell(train("--set data={path:\\ story.txt,tokenizer:\\ char} --set train.steps=0")), 0)
      << text("stderr");
  const std::map<std::string, std::string> mistakes{
      {"eval gpt2", "there is no such folder"},
      {"eval .", "it holds no checkpoint.json"},
      {"eval run --seq-len 17", "the model has 16 positions"},
      {"eval run --device cuda:99", "cuda:99"},
      {"generate run --prompt Q", "--prompt: the tokenizer has no character \"Q\""},
      {"generate run --prompt a --top-p 2", "top_p is 2"},
      {"export run --out run", "not an empty folder"},
      {"tokenize absent.txt --tokenizer byte --out ids", "No such file"},
      {"train", "needs a config, such as lora.yaml, or --resume"},
      {"train --config tiny --set model.init_from=run --set data.seq_len=17",
       "the model has 16 positions"}};
  for (const auto& [arguments, message] : mistakes) {
    EXPECT_EQ(shell("halfstep " + arguments), 2) << arguments;
    EXPECT_THAT(text("stderr"), HasSubstr(message));
    EXPECT_EQ(text("stdout"), "");
  }
  EXPECT_FALSE(exists("ids"));
}

HS_SUITE(DryRun, ModelCommandTest, kBackendsAndTypes);

TEST_P(DryRun, GivesThePeakOfARealRunAndWritesNothing) {
  for (const std::string more :
       {"", "--set train.recompute=true --set train.grad_accum=2 --set kernels.graph=false"}) {
    const Json dry = json_from("rm -rf run; " + train("--dry-run " + more));
    EXPECT_FALSE(exists("run"));
    ASSERT_EQ(shell(train("--set train.steps=2 " + more)), 0);
    EXPECT_EQ(dry["peak_memory_bytes"], summary()["peak_memory_bytes"]);
  }
  const Json dry = json_from(train("--dry-run"));
  constexpr int64_t kInMatmuls = 12 * 32 * 32 + 128 * 32;
  EXPECT_EQ(dry["parameters"], kInMatmuls + (128 + 16) * 32 + 15 * 32 + 128);
  EXPECT_EQ(dry["flops_per_step"], 8 * 16 * (6 * kInMatmuls + 6 * 16 * 32));
}

TEST_P(ModelCommands, OutOfMemorySaysWhatWasNeededWhatWasFreeAndWhatToChange) {
  EXPECT_EQ(shell(train("--set model.mlp_dim=1e6 --set data.batch_size=1e5")), 1);
  EXPECT_THAT(text("stderr"),
              testing::ContainsRegex(
                  "The run needs [0-9]+ MiB, .* has [0-9]+ MiB free.*"
                  "[0-9]+ MiB, which fits, with .*data.batch_size=[0-9]+ --set train.grad_accum="));
  EXPECT_EQ(shell(train("--set train.steps=1")), 0) << "the folder is free again";
}

TEST_P(ModelCommands, AccumulatingGivesTheLossesOfOneLargeBatch) {
  ASSERT_EQ(shell(train("--set train.steps=9 && mv run whole && ") +
                  train("--set train.steps=9 --set data.batch_size=2 --set train.grad_accum=4")),
            0);
  for (size_t i = 0; i < 9; ++i) {
    for (const char* key : {"loss", "grad_norm"}) {
      EXPECT_NEAR(metrics()[i][key], metrics("whole")[i][key], 1e-4);
    }
  }
}

}  // namespace
}  // namespace hs::test
