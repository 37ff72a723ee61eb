#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class MemoryCommandsTest : public TrainTest {
 protected:
  /// Leaves a model in the folder `base`, and returns the flags that start from it.
  std::string over_a_base() const {
    write_story();
    const std::string data =
        "--set data.path=story.txt --set data.tokenizer=byte --set 'model={dim: 64, vocab_size: "
        "256}' ";
    EXPECT_EQ(shell(train(data + "--set train.steps=20 && mv run base")), 0) << text("stderr");
    return data + "--set model.init_from=base --set train.deterministic=true ";
  }

  double loss_of(const std::string& model) const {
    EXPECT_EQ(
        shell("halfstep eval --json --precision fp32 --data story.txt --seq-len 16 --device " +
              to_string(device()) + ' ' + model),
        0)
        << text("stderr");
    return Json::parse(text("stdout"))["loss"];
  }

  /// The manifest has the checksums of the weights and the state.
  void expect_a_resumed_run_to_end_the_same(const std::string& flags) const {
    const std::string whole =
        train(flags + "--set 'train={steps: 8, checkpoint_every: 4, keep_checkpoints: 2}' ");
    ASSERT_EQ(shell("rm -rf run; " + whole), 0) << text("stderr");
    const std::string manifest = text("run/checkpoints/step-8/checkpoint.json");
    ASSERT_EQ(shell("rm -r run/checkpoints/step-8 && train --resume run"), 0) << text("stderr");
    EXPECT_THAT(text("stderr"), HasSubstr("resuming from run/checkpoints/step-4"));
    EXPECT_EQ(text("run/checkpoints/step-8/checkpoint.json"), manifest) << flags;
  }
};

HS_SUITE(MemoryCommands, MemoryCommandsTest,
         (std::vector<TestTarget>{{Device::cpu(), Precision::bf16},
                                  {Device::cuda(), Precision::bf16},
                                  {Device::cuda(), Precision::fp16}}));

TEST_P(MemoryCommands, EachWayToStoreWeightsAndStateResumesToTheSameBits) {
  const std::string base = over_a_base();
  for (const char* storage :
       {"", "--set optimizer.state=compact ",
        "--set 'optimizer={state: compact, kind: muon}' --set train.grad_accum=3 ",
        "--set lora.rank=4 --set model.frozen_dtype=nf4 --set train.recompute=true ",
        "--set train.freeze=[blocks] --set model.frozen_dtype=nf4 ",
        "--set train.freeze=[blocks] --set model.frozen_dtype=int8 "}) {
    expect_a_resumed_run_to_end_the_same(base + storage);
  }
}

TEST_P(MemoryCommands, EvalUsesTheBaseThatTheAdaptersWereTrainedOver) {
  const std::string lora = over_a_base() + "--set lora.rank=4 --set train.steps=0 ";
  ASSERT_EQ(shell(train(lora) + "&& mv run dense"), 0) << text("stderr");
  ASSERT_EQ(shell(train(lora + "--set model.frozen_dtype=nf4") +
                  "&& halfstep export run --out merged --precision fp32"),
            0)
      << text("stderr");
  const double quantized = loss_of("run");
  EXPECT_GT(std::abs(quantized - loss_of("dense")), 2e-5);
  EXPECT_NEAR(loss_of("merged"), quantized, 1e-6);

  const std::string further = "--set model.init_from=run --set train.out_dir=further ";
  ASSERT_EQ(shell(train(lora + further)), 0) << text("stderr");
  EXPECT_EQ(loss_of("further"), quantized);

  EXPECT_EQ(shell("train --resume run --set model.frozen_dtype=int8"), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("model.frozen_dtype cannot change when a run is resumed"));
}

TEST_P(MemoryCommands, AQuantizedTypeWithNothingFrozenIsRefused) {
  EXPECT_EQ(shell(train("--set model.frozen_dtype=nf4")), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("set lora.rank or train.freeze"));
}

HS_SUITE(SmallMemory, MemoryCommandsTest,
         (std::vector<TestTarget>{{Device::cpu(), Precision::bf16}}));

TEST_P(SmallMemory, OnlyAsManyBlocksAreRecomputedAsItTakesToFit) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer needs more than the limit";
  const auto plan = [&](const std::string& more) {
    EXPECT_EQ(shell(with_memory(740) +
                    train("--dry-run --set 'model={layers: 16, mlp_dim: 4096}' " + more)),
              0)
        << text("stderr");
    return text("stderr");
  };
  EXPECT_THAT(plan("--set data.batch_size=16"), testing::Not(HasSubstr("recompute")));
  EXPECT_THAT(plan("--set data.batch_size=400"),
              ContainsRegex("train.recompute: ([2-9]|1[0-5]) of 16 blocks"));
  EXPECT_THAT(plan("--set data.batch_size=400 --set train.recompute=false"),
              ContainsRegex("[0-9]+ MiB, which fits, with --set train.recompute=true;"));
}

TEST_P(SmallMemory, WhatCanCostAccuracyIsListedAndNeverChosen) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer needs more than the limit";
  EXPECT_EQ(shell(with_memory(740) + train("--set 'model={dim: 512, layers: 22}'")), 1);
  EXPECT_THAT(text("stderr"), ContainsRegex("At some cost in accuracy, it would need [0-9]+ MiB, "
                                            "which fits, with --set optimizer.state=compact"));
}

}  // namespace
}  // namespace hs::test
