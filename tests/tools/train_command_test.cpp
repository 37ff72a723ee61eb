// Runs the programs themselves, as a user would.
#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;
using testing::Not;

HS_SUITE(Train, TrainTest, kBackendsAndTypes);

HS_SUITE(TimedRun, TrainTest, kBackends);

TEST_P(TimedRun, WritesItsSummaryButNoCheckpoint) {
  ASSERT_EQ(shell(train("--set 'train={steps: 3, checkpoint_every: 1, checkpoints: false}'")), 0);
  EXPECT_THAT(text("stderr"), HasSubstr("the trained model is not saved"));
  EXPECT_EQ(shell("test -f run/summary.json && ! ls run/checkpoints/step-*"), 0);
}

TEST_P(Train, LearnsATextAndWritesTheRunsFiles) {
  write_story();
  ASSERT_EQ(
      shell(train(
          "--set data.path=story.txt --set train.eval_every=25 --set train.checkpoint_every=30")),
      0)
      << text("stderr");

  const std::vector<Json> lines = metrics();
  ASSERT_EQ(lines.size(), 60 + 3);
  EXPECT_EQ(lines[0]["step"], 1);
  EXPECT_NEAR(lines[0]["loss"], std::log(128), 0.2);
  EXPECT_EQ(lines[0]["lr"], 0.01);
  EXPECT_EQ(lines[0]["loss_scale"], precision() == Precision::fp16 ? 65536 : 1);
  EXPECT_TRUE(lines[0].contains("grad_norm") && lines[0]["skipped"].is_boolean());
  EXPECT_EQ(lines[25], (Json{{"step", 25}, {"val_loss", lines[25].at("val_loss")}}));
  EXPECT_LT(lines.back().at("val_loss"), 0.5);

  const Json result = summary();
  EXPECT_EQ(result["device"], to_string(device()));
  EXPECT_EQ(result["precision"], name_of(precision()));
  EXPECT_EQ(result["final_loss"], lines[61]["loss"]);
  EXPECT_NEAR(result["step_ms"].get<double>() * result["tokens_per_s"].get<double>(), 128000, 1);
  EXPECT_GT(result["peak_memory_bytes"], 0);
  EXPECT_TRUE(exists("run/checkpoints/step-30/model.safetensors"));
  EXPECT_TRUE(exists("run/checkpoints/step-60/model.safetensors"));
  EXPECT_THAT(text("stdout"), HasSubstr("validation loss"));
  EXPECT_THAT(text("stderr"), testing::AllOf(HasSubstr("step 60/60"), HasSubstr("attention: "),
                                             Not(HasSubstr("\r"))));
}

TEST_P(Train, LearnsAtEveryOptLevel) {
  for (const std::string level : {"O0", "O2", "O3"}) {
    ASSERT_EQ(shell("rm -rf run; " +
                    train("--set train.steps=100 --set amp.opt_level=" + level, "overfit")),
              0)
        << text("stderr");
    const bool half = is_half(dtype()) && level != "O0";
    EXPECT_LT(summary()["final_loss"], 0.1) << level;
    EXPECT_EQ(summary()["opt_level"], half ? level : "O0");
    EXPECT_EQ(summary()["precision"], half ? name_of(dtype()) : "fp32");
    EXPECT_EQ(metrics()[0]["loss_scale"], dtype() == DType::fp16 && level == "O2" ? 65536 : 1);
    EXPECT_EQ(text("stderr").find("means plain fp32") != std::string::npos,
              is_half(dtype()) == (level == "O0"));
    EXPECT_THAT(text("run/checkpoints/step-100/model.safetensors"), Not(HasSubstr("F16\"")));
  }
}

HS_SUITE(TrainControl, TrainTest, kBackends);

TEST_P(TrainControl, TheWrittenConfigRepeatsTheRun) {
  ASSERT_EQ(shell(train("--set train.steps=9 --set model.dropout=0.1 --set seed=5 --set "
                        "train.deterministic=true")),
            0);
  ASSERT_EQ(shell("halfstep train --config run/config.yaml && mv runs/config-* again"), 0)
      << text("stderr");
  for (const std::string file :
       {"/metrics.jsonl", "/config.yaml", "/checkpoints/step-9/model.safetensors"}) {
    EXPECT_TRUE(text("run" + file) == text("again" + file)) << file;
  }
}

TEST_P(TrainControl, ReferenceKernelsAreAnnouncedAndGiveTheSameLoss) {
  const std::string run = "rm -rf run; ";
  const std::string steps = "--set train.steps=5 --set model.dropout=0.1 ";
  ASSERT_EQ(shell(train(steps)), 0);
  const double fused_loss = summary()["final_loss"];

  ASSERT_EQ(shell(run + train(steps + "--set kernels.norm=reference --set amp.loss_scale=1024")),
            0);
  EXPECT_THAT(text("stderr"), HasSubstr("warning: layer_norm: composed of plain ops"));
  EXPECT_THAT(text("stderr"), HasSubstr("adam: fused"));
  EXPECT_EQ(metrics()[0]["loss_scale"], 1024);
  EXPECT_NEAR(summary()["final_loss"], fused_loss, 1e-4);

  ASSERT_EQ(shell(run + "HALFSTEP_KERNELS=reference " + train(steps)), 0);
  EXPECT_THAT(text("stderr"), HasSubstr("step: eager (HALFSTEP_KERNELS is reference)"));
  EXPECT_THAT(text("run/config.yaml"), HasSubstr("attention: reference"));
  EXPECT_NEAR(summary()["final_loss"], fused_loss, 1e-4);
}

TEST_P(TrainControl, OverfitMemorizesItsBatch) {
  ASSERT_EQ(shell(train("--set train.steps=100", "overfit")), 0) << text("stderr");
  EXPECT_LT(summary()["final_loss"], 0.1);
  EXPECT_THAT(text("stderr"), Not(HasSubstr("model.causal")));
}

TEST_P(TrainControl, NoStepsSaveTheInitialWeights) {
  ASSERT_EQ(shell(train("--set train.steps=0 --set model.causal=false")), 0) << text("stderr");
  EXPECT_TRUE(exists("run/checkpoints/step-0/model.safetensors"));
  EXPECT_TRUE(summary()["step_ms"].is_null());
  EXPECT_THAT(text("stderr"), HasSubstr("warning: model.causal is false"));
}

TEST_P(TrainControl, AnotherRunsFolderIsNotOverwritten) {
  ASSERT_EQ(shell(train("--set train.steps=1")), 0);
  const std::string before = text("run/metrics.jsonl");
  EXPECT_EQ(shell(train("--set train.steps=2")), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("already holds a run"));
  EXPECT_EQ(text("run/metrics.jsonl"), before);
}

TEST_P(TrainControl, BadUsageExitsWithTwoAndLeavesNothing) {
  for (const char* mistake :
       {"--set model.dimm=3", "--set data.path=absent.txt", "--set device=cuda:99", "--bogus"}) {
    EXPECT_EQ(shell(train(mistake)), 2) << mistake;
    EXPECT_EQ(text("stdout"), "");
    EXPECT_FALSE(exists("run"));
  }
  EXPECT_EQ(shell("halfstep"), 2);
  EXPECT_EQ(shell("train --help"), 0);
}

TEST_P(TrainControl, DivergenceExitsWithOneAndIsLoggedAsNull) {
  EXPECT_EQ(shell(train("--set optimizer.lr=1e30")), 1);
  EXPECT_THAT(text("stderr"), HasSubstr("step 2: the gradient of tokens.weight is not finite"));
  EXPECT_TRUE(metrics().at(1)["grad_norm"].is_null());
  EXPECT_EQ(metrics().at(1)["skipped"], true);
  EXPECT_FALSE(exists("run/checkpoints"));
}

}  // namespace
}  // namespace hs::test
