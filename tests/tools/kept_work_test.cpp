// What runs keep, and what the files that people share leave out.
#include "src/formats/checkpoint.h"
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

HS_SUITE(KeptWork, FolderTest, kCpuOnly);

TEST_P(KeptWork, AdaptersOutliveTheCheckpointThatTheyAdapt) {
  write_story();
  const std::string adapt =
      "train --config lora.yaml --set 'data={path: story.txt, format: text, seq_len: 16}' "
      "--set train.steps=2 --set device=cpu --set train.out_dir=adapted --set model.init_from=";
  for (const auto& [base, loss_of_it] : std::vector<std::pair<std::string, std::string>>{
           {"run", "train --resume run --set schedule.kind=constant --set train.steps=12"},
           {"run/checkpoints/step-4", "train --resume run --set train.steps=12"},
           {"run", "rm -r run && " +
                       train("--set train.steps=4 --set data.path=story.txt --set seed=1")}}) {
    ASSERT_TRUE(works("rm -rf run adapted moved merged && " +
                      train("--set 'train={steps: 4, checkpoint_every: 2, keep_checkpoints: 1}' "
                            "--set schedule.kind=wsd --set data.path=story.txt")));
    ASSERT_TRUE(works(adapt + base));
    const double loss = loss_of("adapted");
    const std::string weights = text("run/checkpoints/step-4/model.safetensors");
    ASSERT_TRUE(works(loss_of_it + " && mv adapted moved"));
    ASSERT_TRUE(!exists("run/checkpoints/step-4") ||
                text("run/checkpoints/step-4/model.safetensors") != weights);
    EXPECT_EQ(loss_of("moved"), loss);
    EXPECT_TRUE(
        works("train --resume moved --set train.steps=3 && halfstep export moved --out merged"));
    EXPECT_FALSE(exists("moved/checkpoints/base/state.safetensors"));
  }
}

TEST_P(KeptWork, TheBestOutlivesACopyOrAChangeOfTheData) {
  write_story();
  folder().write("copy.txt", text("story.txt"));
  folder().write("longer.txt", text("story.txt") + "the end of the story, at last");
  // The rate is so high that every later validation is worse.
  const std::string go_on = "train --resume run --set optimizer.lr=0.5 --set train.steps=14 --set ";
  for (const std::string change :
       {"data.path=copy.txt", "data.path=longer.txt", "data.seq_len=8", "train.eval_batches=1"}) {
    ASSERT_TRUE(works("rm -rf run; " + train("--set data.path=story.txt --set 'train={steps: 8, "
                                             "eval_every: 2, keep_checkpoints: 1}'")));
    const int64_t best = summary()["best_step"];
    ASSERT_TRUE(works(go_on + change));
    const bool is_copy = change.ends_with("copy.txt");
    EXPECT_EQ(text("stderr").find("the best starts anew") == std::string::npos, is_copy) << change;
    EXPECT_EQ(summary()["best_step"] == best, is_copy) << change;
    ASSERT_TRUE(works("train --resume run --set optimizer.lr=0.01 --set train.steps=60"));
    if (!is_copy) {
      EXPECT_THAT(checkpoint_steps(path_of("run")), Contains(best)) << change;
    }
  }
}

TEST_P(KeptWork, ARunWithNothingLeftToTrainIsRefusedAndStaysAsItWas) {
  write_story();
  folder().write("short.txt", text("story.txt").substr(0, 1500));
  ASSERT_TRUE(works(train("--set data.path=story.txt --set train.epochs=0.5")));
  const std::string config = text("run/config.yaml");
  for (const std::string change : {"data.path=short.txt", "data.batch_size=32", "train.steps=3",
                                   "data.path=short.txt --set train.steps=16"}) {
    EXPECT_TRUE(refuses("train --resume run --set " + change,
                        "the run is at step 16, so nothing is left to train"));
  }
  EXPECT_EQ(text("run/config.yaml"), config);
  EXPECT_TRUE(works("train --resume run"));
}

TEST_P(KeptWork, AReportHoldsNoRecord) {
  write_encoder_files(folder());
  ASSERT_TRUE(
      works("train --config seq2seq.yaml --set model.init_from=t5 --set 'data={path: pairs.csv, "
            "val_path: pairs.csv}' --set train.steps=1 --set device=cpu --set train.out_dir=run"));
  EXPECT_FALSE(exists("run/step_samples.jsonl"));
  folder().write("run/step_samples.jsonl",  // as release 2 wrote it
                 R"({"step":1,"samples":[{"prompt":"a private record","text":"x"}]})"
                 "\n");
  ASSERT_TRUE(
      works("train --resume run --set train.steps=2 --set train.sample_prompts=named && "
            "halfstep report run --out page.html"));
  EXPECT_THAT(text("page.html"), AllOf(HasSubstr("<td>named</td>"), Not(HasSubstr("private"))));
}

TEST_P(KeptWork, WhatIsSharedHoldsNoPath) {
  write_llama();
  const std::string cached = "cache/models--some-one--a-model/snapshots/0123";
  ASSERT_TRUE(works(
      fmt::format("mkdir -p {0} other broken && cp base/* {0} && cp chats.jsonl other", cached)));
  ASSERT_TRUE(works(
      tune("--set train.steps=1 && ") +
      tune("--set train.steps=1 --set data.path=other/chats.jsonl --set model.init_from=" + cached,
           "second")));
  folder().write("broken/config.yaml", "no_such_key: 1");
  folder().write("broken/metrics.jsonl", "");
  folder().write("my.yaml",
                 "model: {dim: 8, layers: 1, heads: 1, vocab_size: 8}\ndata: {seq_len: 4, "
                 "batch_size: 1}\ntrain: {steps: 2}");
  ASSERT_TRUE(works(
      "mkdir shared && halfstep export run --adapter --out shared/a && halfstep export second "
      "--adapter --out shared/b && halfstep export run --out shared/c && halfstep report $PWD/run "
      "$PWD/second $PWD/broken --out shared/runs.html && halfstep compare --config $PWD/my.yaml "
      "--set device=cpu --seconds 0 --report shared/compare.html"));
  EXPECT_EQ(json_in("shared/a/adapter_config.json")["base_model_name_or_path"], "base");
  EXPECT_EQ(json_in("shared/b/adapter_config.json")["base_model_name_or_path"], "some-one/a-model");
  EXPECT_THAT(text("shared/runs.html"),
              AllOf(HasSubstr("<td>base</td><td>some-one/a-model</td>"),
                    HasSubstr("<td>chats.jsonl</td><td>chats.jsonl (2)</td>")));
  EXPECT_EQ(shell("grep -rl " + folder().path().filename().string() + " shared"), 1)
      << text("stdout");
}

}  // namespace
}  // namespace hs::test
