#include <gmock/gmock.h>

#include <csignal>

#include "src/tensor/precision.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

class Fp8TrainingTest : public TrainTest {
 protected:
  /// A Llama with all its layers in FP8.
  static std::string llama(const std::string& more) {
    return train(
        "--set data.path=story.txt --set data.tokenizer=char --set amp.fp8_small_layers=true "
        "--set 'model={kv_heads: 1, mlp_dim: 80, dropout: 0.1}' --set schedule.warmup_steps=3 "
        "--set 'train={steps: 30, deterministic: true, eval_every: 0, eval_batches: 2}' " +
            more,
        "llama.yaml");
  }

  /// The checksums of the weights and of the optimizer's state, after that run.
  std::string end_of(const std::string& more) const {
    EXPECT_EQ(shell("rm -rf run && " + llama(more) +
                    " && cat run/checkpoints/step-30/*.safetensors | md5sum >end"),
              0)
        << text("stderr");
    return text("end");
  }

  double last_loss_of(const std::string& more) const {
    end_of(more);
    return summary()["val_loss"];
  }
};

HS_SUITE(Fp8Training, Fp8TrainingTest,
         (std::vector<TestTarget>{{Device::cpu(), Precision::fp8},
                                  {Device::cuda(), Precision::fp8}}));

TEST_P(Fp8Training, FollowsBf16AndLogsEachLayer) {
  write_story();
  const double in_bf16 = last_loss_of("--set amp.precision=bf16");
  EXPECT_THAT(text("stderr"), HasSubstr("amp.fp8_small_layers affect only the fp8 row"));
  const double in_fp8 = last_loss_of("");
  EXPECT_NE(in_fp8, in_bf16);
  EXPECT_NEAR(in_fp8, in_bf16, 0.05 * in_bf16);
  EXPECT_EQ(summary()["precision"], "fp8");
  for (const char* layer : {"linear 32 -> 64", "mlp 32 -> 80 -> 32", "head 32 -> 128"}) {
    EXPECT_THAT(text("stderr"), HasSubstr(std::string{layer} + ": fp8"));
  }
  EXPECT_NEAR(last_loss_of("--set kernels.matmul=reference"), in_bf16, 0.05 * in_bf16);
}

TEST_P(Fp8Training, NoScaleGoesStale) {
  write_story();
  const std::string accumulating = "--set train.grad_accum=4 ";
  const std::string plain = end_of(accumulating);
  for (const char* setting :
       {"train.recompute=true", "train.eval_every=7", "kernels.graph=false"}) {
    EXPECT_EQ(end_of(accumulating + "--set " + setting), plain) << setting;
  }
}

TEST_P(Fp8Training, AKilledRunResumesToTheSameBits) {
  write_story();
  const std::string settings = "--set 'train={steps: 600, checkpoint_every: 40, grad_accum: 2}' ";
  ASSERT_EQ(shell(llama(settings) + "&& mv run whole"), 0) << text("stderr");
  EXPECT_EQ(shell(llama(settings) + "& " + wait_for_lines(90) + "kill -KILL $!; wait $!"),
            128 + SIGKILL);
  ASSERT_EQ(shell("train --resume run"), 0) << text("stderr");
  for (const std::string file : {"/metrics.jsonl", "/checkpoints/step-600/checkpoint.json"}) {
    EXPECT_TRUE(text("run" + file) == text("whole" + file)) << file;
  }
}

TEST_P(Fp8Training, LoraOnPackedRecordsFollowsBf16) {
  write_story();
  ASSERT_EQ(shell(llama("&& mv run base")), 0) << text("stderr");
  std::string records;
  for (int i = 0; i < 120; ++i)
    records += i % 2 ? "{\"text\": \"a cat\"}\n" : "{\"text\": \"my dog\"}\n";
  folder().write("pets.jsonl", records);
  const auto fine_tuned = [&](const std::string& precision) -> double {
    EXPECT_EQ(shell("rm -rf run && train --config lora.yaml --set model.init_from=base "
                    "--set 'data={path: pets.jsonl, seq_len: 16, batch_size: 8, val_fraction: 0.2, "
                    "split: tail}' "
                    "--set 'train={epochs: null, steps: 20, out_dir: run}' --set lora.rank=2 "
                    "--set amp.fp8_small_layers=true --set amp.precision=" +
                    precision + " --set device=" + to_string(device())),
              0)
        << text("stderr");
    return summary()["val_loss"];
  };
  const double in_bf16 = fine_tuned("bf16");
  EXPECT_NEAR(fine_tuned("fp8"), in_bf16, 0.02 * in_bf16);
  EXPECT_THAT(text("stderr"), testing::AllOf(HasSubstr("as further terms of the sums"),
                                             HasSubstr("linear 80 -> 32: fp8")));
}

TEST(Fp8, IsRefusedBeforeAda) {
  for (const int architecture : {89, 90, 100, 120})
    EXPECT_FALSE(why_gpu_lacks(architecture, Precision::fp8));
  EXPECT_EQ(why_gpu_lacks(86, Precision::fp8),
            "fp8 needs a GPU of compute capability 8.9 or later, and this one has 8.6; use bf16");
  EXPECT_THAT(why_gpu_lacks(75, Precision::fp8).value_or(""), HasSubstr("7.5; use fp16"));
}

}  // namespace
}  // namespace hs::test
