#include <fmt/format.h>
#include <gmock/gmock.h>

#include "run/data/padded_rows.h"
#include "run/data/step_size.h"
#include "tests/support/encoder_folders.h"
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class AutomaticSizesTest : public FolderTest {
 protected:
  /// A text of each length, in bytes, none like another.
  void write_texts(const std::string& file, const std::vector<int>& lengths) const {
    std::string lines;
    for (size_t i = 0; i < lengths.size(); ++i) {
      std::string text;
      while (std::ssize(text) < lengths[i]) text += fmt::format("{}-", (i * 7919) + text.size());
      lines += Json{{"text", text.substr(0, lengths[i])}}.dump() + '\n';
    }
    folder().write(file, lines);
  }

  static std::string tune(const std::string& run, const std::string& more = "") {
    return fmt::format(
        "train finetune.yaml --data texts.jsonl --out {} --set optimizer.lr=0.003 --set device={} "
        "--set 'model={{vocab_size: auto, dim: 16, layers: 1, heads: 2, position: rope, "
        "max_seq_len: 1000}}' --set amp.precision=fp32 {}",
        run, to_string(device()), more);
  }

  Config stored(const std::string& run) const {
    return load_config(folder().path() / run / "config.yaml");
  }

  void expect_the_same_losses(const std::string& run, const std::string& other) const {
    const std::vector<Json> ours = metrics(run);
    const std::vector<Json> theirs = metrics(other);
    ASSERT_EQ(ours.size(), theirs.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      const char* key = ours[i].contains("loss") ? "loss" : "val_loss";
      EXPECT_NEAR(ours[i].at(key), theirs[i].at(key), 1e-4) << "line " << i;
    }
  }
};

HS_SUITE(AutomaticSizes, AutomaticSizesTest, kBackends);

TEST(StepSizes, GrowWithTheTokensOfTheRun) {
  const auto tokens_for = [](int64_t tokens, const std::vector<std::string>& keys = {}) {
    Config config = load_config("lora.yaml", keys);
    choose_step_for_tokens(config, tokens);
    return config.tokens_per_step;
  };
  EXPECT_EQ(tokens_for(1), 256);
  EXPECT_EQ(tokens_for(2000), 256);
  EXPECT_EQ(tokens_for(100'000), 1024);
  EXPECT_EQ(tokens_for(1'000'000), 8192);
  EXPECT_EQ(tokens_for(350'000'000), 65536);
  EXPECT_EQ(tokens_for(160'000, {"train.epochs=1"}), 512);
  EXPECT_EQ(tokens_for(1'000'000, {"train.epochs=1"}), 4096);
  EXPECT_EQ(tokens_for(1'000'000, {"train.epochs=0.1"}), 512);
  EXPECT_EQ(tokens_for(100'000, {"train.epochs=30"}), 1024);
  EXPECT_EQ(tokens_for(1'000'000, {"train.steps=1"}), 8192);
  Config brief = load_config("classify.yaml", {"train.epochs=0.1"});
  choose_step_for_records(brief, 100'000, 30);
  EXPECT_EQ(brief.tokens_per_step, 16 * 30);
  Config config = load_config("classify.yaml");
  choose_step_for_records(config, 10'000, 30);
  choose_val_fraction(config, 1'000'000, false);
  EXPECT_EQ(config.tokens_per_step, 16 * 30);
  EXPECT_FLOAT_EQ(config.data.val_fraction, 0.001F);
}

TEST(StepSizes, RaiseTheRateOfASmallModelUpToTwice) {
  const auto rate = [](const char* name, const std::vector<std::string>& keys) {
    Config config = load_config(name, keys);
    choose_learning_rate(config, task_named("lm"));
    return config.optimizer.lr;
  };
  EXPECT_EQ(rate("lora.yaml", {"train.tokens_per_step=256"}), 5e-4F);
  EXPECT_EQ(rate("lora.yaml", {"train.tokens_per_step=1024"}), 5e-4F);
  EXPECT_EQ(rate("lora.yaml", {"train.tokens_per_step=2048"}), 1e-3F);
  EXPECT_EQ(rate("lora.yaml", {"train.tokens_per_step=8192"}), 1e-3F);
  EXPECT_EQ(rate("finetune.yaml", {"train.tokens_per_step=4096"}), 1e-4F);
  EXPECT_EQ(rate("finetune.yaml", {"train.tokens_per_step=4096", "model.dim=4096"}), 5e-5F);
  EXPECT_EQ(rate("finetune.yaml", {"train.tokens_per_step=4096", "optimizer.lr=0"}), 0);
}

TEST(StepRows, AnEpochsLastStepIsFilledWithRowsThatDoNotCount) {
  std::vector<Example> records(10, Example{.ids = {1, 2}});
  for (int32_t i = 0; i < 10; ++i) records[i].label = i;
  Config config;
  config.data.shuffle = false;
  const auto rows = std::make_shared<PaddedExamples>(records, small_bert(), 16);
  const BatchAt batches =
      training_batches(padded_rows(rows, Shapes::few), config)(Context{Device::cpu()}, 4);
  EXPECT_THAT(batches(8).targets.to_ints(), ElementsAre(8, 9, kIgnoredTarget, kIgnoredTarget));
  EXPECT_THAT(batches(10).targets.to_ints(), ElementsAre(0, 1, 2, 3));
}

TEST_P(AutomaticSizes, OnlyWhatTheModelCannotTakeIsCutAndOneLongRecordLeavesTheStepsSmall) {
  std::vector<int> lengths(40, 30);
  lengths[7] = 700;
  write_texts("texts.jsonl", lengths);
  ASSERT_TRUE(works(tune("run", "--set data.val_fraction=0")));
  EXPECT_THAT(text("stderr"), HasSubstr("40 read, 0 cut, 0 dropped"));
  EXPECT_THAT(text("stderr"), HasSubstr("chosen: data.seq_len 704, train.tokens_per_step 256"));
  EXPECT_EQ(summary()["steps"], 3 * (1 + 5));  // eight of the short ones make a step
  const Config config = stored("run");
  EXPECT_EQ(config.data.seq_len, 704);
  EXPECT_EQ(config.data.batch_size, 1);
  EXPECT_EQ(config.tokens_per_step, 256);

  write_texts("longer.jsonl", {900, 1500});
  ASSERT_TRUE(works("halfstep eval run --data longer.jsonl --json"));
  EXPECT_EQ(json_in("stdout")["tokens"], 899 + 999);
  ASSERT_TRUE(works("train --resume run --data longer.jsonl --set train.steps=20"));
  EXPECT_THAT(text("stderr"), HasSubstr("2 read, 1 cut, 0 dropped"));
  EXPECT_EQ(stored("run").data.seq_len, 1000);
}

TEST_P(AutomaticSizes, ARunThatIsMadeLongerKeepsItsStep) {
  write_texts("texts.jsonl", std::vector(2000, 60));
  ASSERT_TRUE(works(tune("run", "--set train.epochs=0.01") + " && " +
                    tune("whole", "--set train.epochs=1")));
  ASSERT_TRUE(works("train --resume run --set train.epochs=1"));
  EXPECT_EQ(stored("whole").tokens_per_step, 512);
  EXPECT_EQ(stored("run").tokens_per_step, 256);
  EXPECT_NEAR(stored("run").steps, 2 * stored("whole").steps, 1);
}

TEST_P(AutomaticSizes, TheMicroBatchChangesNoStep) {
  write_texts("texts.jsonl", std::vector(50, 60));
  const std::string step = "--set train.tokens_per_step=448 ";  // seven rows, of an epoch's 45
  ASSERT_TRUE(works(tune("run", step) + "&& " + tune("parts", step + "--set data.batch_size=3")));
  EXPECT_EQ(stored("run").grad_accum, 1);
  EXPECT_EQ(stored("parts").grad_accum, 3);
  EXPECT_EQ(summary()["steps"], 3 * 7);
  expect_the_same_losses("run", "parts");

  write_encoder_files(folder());
  std::string scores = "text,label\n";
  for (int i = 0; i < 21; ++i) scores += fmt::format("{},{}.5\n", std::string(i + 1, '+'), i);
  folder().write("scores.csv", scores);
  const std::string regress =
      "train regress.yaml --model bert --data scores.csv --set model.dropout=0 --set "
      "amp.precision=fp32 --set device=" +
      to_string(device());
  ASSERT_TRUE(
      works(regress + " --out a && " + regress + " --out b --set data.batch_size=3 " +
            "--set train.tokens_per_step=$(awk '/tokens_per_step/{print $2}' a/config.yaml)"));
  EXPECT_EQ(stored("b").data.batch_size, 2);
  expect_the_same_losses("a", "b");
}

TEST_P(AutomaticSizes, ARunValidatesBeforeItsFirstStepAndAfterEachEpoch) {
  write_texts("texts.jsonl", std::vector(40, 60));
  ASSERT_TRUE(works(tune("run", "--set optimizer.lr=0")));
  std::vector<int> validated;
  for (const Json& line : metrics()) {
    if (line.contains("val_loss")) validated.push_back(line["step"]);
  }
  EXPECT_THAT(validated, ElementsAre(0, 9, 18, 27));
  EXPECT_EQ(summary()["best_step"], 9);
  EXPECT_FALSE(exists("run/checkpoints/step-0"));
}

TEST_P(AutomaticSizes, AResumedRunKeepsItsStepsWithOrWithoutItsConfig) {
  write_texts("texts.jsonl", std::vector(42, 60));
  const std::string whole =
      tune("run", "--set train.deterministic=true --set train.checkpoint_every=13 ") +
      "--set train.keep_checkpoints=0 ";
  ASSERT_TRUE(works(whole));
  const std::string lines = text("run/metrics.jsonl");
  for (const std::string& resume : {std::string{"train"}, whole}) {
    ASSERT_TRUE(works("rm -r run/checkpoints/step-[23]? && " + resume + " --resume run"));
    EXPECT_THAT(text("stderr"), HasSubstr("resuming from run/checkpoints/step-13"));
    EXPECT_THAT(text("stderr"), Not(HasSubstr("other settings")));
    EXPECT_EQ(text("run/metrics.jsonl"), lines);
  }
}

TEST_P(AutomaticSizes, TextTakesThemToo) {
  write_texts("texts.jsonl", std::vector(60, 60));
  ASSERT_TRUE(works(tune("run", "--set data.format=text --set train.grad_accum=2")));
  EXPECT_THAT(text("stderr"), HasSubstr("chosen: data.seq_len 512, train.tokens_per_step 256"));
  EXPECT_THAT(text("stderr"), HasSubstr("train.grad_accum has no effect"));
}

HS_SUITE(AutomaticMicroBatch, AutomaticSizesTest, kCpuOnly);

TEST_P(AutomaticMicroBatch, LessMemoryGivesTheSameRun) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer needs more than the limit";
  write_texts("texts.jsonl", std::vector(50, 60));
  const std::string large =
      "--set 'model={layers: 8, mlp_dim: 8192}' --set train.tokens_per_step=2048 "
      "--set train.epochs=1 --set optimizer.lr=1e-4";
  ASSERT_TRUE(works(tune("run", large)));
  ASSERT_TRUE(works(with_memory(740) + tune("tight", large)));
  EXPECT_THAT(text("stderr"), ContainsRegex("train.grad_accum [2-4],"));
  EXPECT_THAT(text("stderr"), Not(HasSubstr("recompute")));
  EXPECT_EQ(stored("run").grad_accum, 1);
  expect_the_same_losses("run", "tight");
}

}  // namespace
}  // namespace hs::test
