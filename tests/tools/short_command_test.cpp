// The flags that stand for keys, how much is logged, and the keys that a run works out.
#include "kernels/cpu/processor.h"
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

HS_SUITE(ShortCommand, FolderTest, kBackends);

TEST_P(ShortCommand, ItsFlagsAreTheKeysThatTheyStandFor) {
  write_llama();
  folder().write("a: b.csv", "q #1,a\ncat,miaow\ndog,woof\n");
  const std::string rest =
      " --set train.steps=2 --set data.seq_len=32 --set train.deterministic=true "
      "--set data.val_fraction=0 --set device=" +
      to_string(device());
  ASSERT_TRUE(
      works("train --config lora.yaml --set model.init_from=base --set 'data.path=a: b.csv' "
            "--set 'data.fields={prompt: \"q #1\", completion: a}' --set train.out_dir=long" +
            rest));
  const std::string flags =
      " --model base --data 'a: b.csv' --field 'prompt=q #1' --field completion=a";
  for (const std::string& command :
       {"halfstep train lora.yaml" + flags, "train" + flags + " lora"}) {
    ASSERT_TRUE(works(fmt::format("rm -rf short; {} --out short{}", command, rest)));
    EXPECT_EQ(text("short/config.yaml"), text("long/config.yaml"));
    EXPECT_EQ(text("short/metrics.jsonl"), text("long/metrics.jsonl"));
  }
  EXPECT_EQ(shell("train lora.yaml --config tiny.yaml"), 2);
  EXPECT_TRUE(refuses("train lora.yaml --field prompt", "expected OURS=THEIRS"));
}

TEST_P(ShortCommand, QuietLeavesResultsWarningsAndErrors) {
  write_llama();
  ASSERT_TRUE(works(tune("--quiet --set train.steps=1 --set optimizer.lr=0")));
  EXPECT_THAT(text("stderr"),
              AllOf(HasSubstr("warning: optimizer.lr is 0"), Not(HasSubstr("info"))));
  EXPECT_THAT(text("stdout"), HasSubstr("final loss"));
  for (const std::string command :
       {"eval run --data chats.jsonl -q", "--quiet generate run --prompt cat --max-tokens 2",
        "export run --out merged --quiet", "report run --out page.html --quiet",
        "tokenize chats.jsonl --format text --tokenizer byte --out tokens --quiet"}) {
    ASSERT_TRUE(works("halfstep " + command));
    EXPECT_THAT(text("stderr"), Not(HasSubstr("info"))) << command;
  }
  EXPECT_TRUE(refuses("halfstep eval ./absent --quiet", "there is no such folder"));
}

TEST_P(ShortCommand, FastKernelsTakeOneLineOfARunsLogAndNoneOfAnothers) {
  write_llama();
  ASSERT_TRUE(works(tune("--set train.steps=2")));
  EXPECT_THAT(text("stderr"), AllOf(testing::ContainsRegex("info: kernels: [^\n]*adam: fused"),
                                    Not(HasSubstr("info: adam"))));
  ASSERT_TRUE(works("halfstep eval run --data chats.jsonl"));
  EXPECT_THAT(text("stderr"), Not(HasSubstr("info: matmul")));
}

TEST_P(ShortCommand, AWarmUpMayBeAShareOfTheRunAndIsNotRepeated) {
  write_llama();
  ASSERT_TRUE(
      works(tune("--set 'schedule={kind: constant, warmup_fraction: 0.3}' --set train.epochs=10")));
  ASSERT_TRUE(works("train --resume run --set train.epochs=40"));
  const std::vector<Json> lines = metrics();
  ASSERT_EQ(lines.size(), 40);
  for (int i = 0; i < 40; ++i)
    EXPECT_NEAR(lines[i]["lr"], 0.01 * std::min(i + 1, 3) / 3, 1e-8) << i;

  ASSERT_TRUE(
      works("train run/config.yaml --out other --set train.steps=2 --set schedule.warmup_steps=2"));
  EXPECT_NEAR(metrics("other")[0]["lr"], 0.005, 1e-8);
  EXPECT_TRUE(refuses(tune("--set 'schedule={warmup_steps: 2, warmup_fraction: 0.3}'", "both"),
                      "is set as well as"));
}

HS_SUITE(AutoOnCpu, FolderTest, (std::vector<TestTarget>{{Device::cpu(), Precision::fp32}}));

TEST_P(AutoOnCpu, TrainingTakesBf16WhereItIsFastAndScoringDoesNot) {
  write_story();
  const std::string command = "train " + small_model() + "--data story.txt --set train.steps=1 ";
  ASSERT_TRUE(works(command + "--out new"));
  EXPECT_EQ(json_in("new/summary.json")["precision"],
            kernels::cpu::multiplies_bf16() ? "bf16" : "fp32");
  ASSERT_TRUE(works("halfstep eval new --json --device cpu"));
  EXPECT_EQ(json_in("stdout")["precision"], "fp32");

  ASSERT_TRUE(works("ONEDNN_MAX_CPU_ISA=AVX2 " + command + "--out run"));
  EXPECT_EQ(summary()["precision"], "fp32");
  for (const std::string& resume :
       {std::string{"train --set train.steps=2"}, command + "--set train.steps=3"}) {
    ASSERT_TRUE(works(resume + " --resume run"));
    EXPECT_EQ(summary()["precision"], "fp32");
  }
}

}  // namespace
}  // namespace hs::test
