#include <gmock/gmock.h>

#include <csignal>
#include <random>

#include "src/formats/checkpoint.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ResumeTest : public TrainTest {
 protected:
  std::vector<int64_t> saved_steps() const { return checkpoint_steps(folder().path() / "run"); }

  /// The folder `whole` holds an undisturbed run.
  void expect_the_same_end(int64_t steps) const {
    const std::string last = "/checkpoints/step-" + std::to_string(steps);
    // The manifest has the checksums of the weights, the moments and all else.
    for (const std::string& file : {std::string{"/metrics.jsonl"}, last + "/checkpoint.json"}) {
      EXPECT_TRUE(text("run" + file) == text("whole" + file)) << file;
    }
    EXPECT_EQ(saved_steps(), checkpoint_steps(folder().path() / "whole"));
  }
};

HS_SUITE(Resume, ResumeTest, kBackends);

TEST_P(Resume, ARunThatIsKilledAgainAndAgainEndsWithTheSameBits) {
  write_story();
  const std::string settings =
      "--set data.path=story.txt --set data.tokenizer=char --set model.dropout=0.1 --set "
      "amp.precision=fp16 "
      "--set 'schedule={kind: cosine, warmup_steps: 9}' "
      "--set 'train={steps: 400, grad_accum: 2, eval_every: 11, checkpoint_every: 7, "
      "deterministic: true}' ";
  ASSERT_EQ(shell(train(settings) + "&& mv run whole"), 0) << text("stderr");

  std::mt19937 random{5};
  int kills = 0;
  for (int lines = 1; lines < 380; lines += 20 + static_cast<int>(random() % 60)) {
    const std::string start = lines == 1 ? train(settings) : "train --resume run ";
    kills +=
        shell(start + "& " + wait_for_lines(lines) + "kill -KILL $!; wait $!") == 128 + SIGKILL;
  }
  EXPECT_GE(kills, 3);
  ASSERT_EQ(shell("train --resume run"), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), testing::Not(HasSubstr("other settings")));
  expect_the_same_end(400);
  EXPECT_EQ(summary()["skipped_steps"], Json::parse(text("whole/summary.json"))["skipped_steps"]);
  EXPECT_EQ(shell("ls -A run/checkpoints | grep -v '^step-'"), 1) << text("stdout");
}

TEST_P(Resume, GoesOnAfterASignalButNotWhileTheRunLives) {
  EXPECT_EQ(
      shell(train("--set train.steps=1e8 & ") + wait_for_lines(1) +
            "train --resume run; echo $?; " + train("; echo $?; ") + "kill -TERM $!; wait $!"),
      128 + SIGTERM);
  EXPECT_THAT(text("stdout"), testing::StartsWith("2\n2\n"));
  EXPECT_THAT(text("stderr"), HasSubstr("in use by a run that is still going"));
  const int64_t stopped = summary()["steps"];
  EXPECT_THAT(saved_steps(), ElementsAre(stopped));
  EXPECT_EQ(metrics().back()["step"], stopped);

  ASSERT_EQ(shell("train --resume run --set train.steps=" + std::to_string(stopped + 2)), 0);
  EXPECT_THAT(text("stderr"), HasSubstr("other settings: train.steps: 100000000 -> "));
  EXPECT_EQ(metrics().size(), stopped + 3);
  EXPECT_EQ(metrics().at(stopped)["step"], stopped + 1);
}

TEST_P(Resume, PassesOverADamagedCheckpointOrStartsAgainWithNone) {
  const std::string settings =
      "--set 'train={steps: 9, checkpoint_every: 3, deterministic: true}' ";
  ASSERT_EQ(shell(train(settings) + "&& cp -r run whole"), 0);
  ASSERT_EQ(shell("truncate -s -1 run/checkpoints/step-9/state.safetensors && " +
                  train(settings + "--resume run")),
            0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), testing::AllOf(HasSubstr("warning: passing over"),
                                             HasSubstr("from run/checkpoints/step-6")));
  expect_the_same_end(9);

  const Json finished = summary();
  ASSERT_EQ(shell("train --resume run"), 0);  // nothing is left to do
  expect_the_same_end(9);
  EXPECT_EQ(summary(), finished);
  ASSERT_EQ(shell("rm run/summary.json && train --resume run"), 0);
  EXPECT_EQ(summary()["final_loss"], metrics().at(8)["loss"]);

  ASSERT_EQ(shell("rm -r run/checkpoints && train --resume run"), 0);
  expect_the_same_end(9);
}

TEST_P(Resume, RefusesWhatWouldNotBeTheSameRunAndChangesNothing) {
  ASSERT_EQ(shell(train("--set train.steps=2 && cp -r run whole && mkdir other && echo mine "
                        ">other/metrics.jsonl")),
            0);
  const std::map<std::string, std::string> mistakes{
      {"run --set model.layers=2", "model.layers is 2, but the run that is resumed has 1"},
      {"run --set train.out_dir=elsewhere", "is not the folder that is resumed"},
      {"run/checkpoints/step-2", "this is one checkpoint"},
      {"other --config tiny.yaml", "holds no run"},
      {"absent", "No such file"}};
  for (const auto& [arguments, message] : mistakes) {
    EXPECT_EQ(shell("train --resume " + arguments), 2) << arguments;
    EXPECT_THAT(text("stderr"), HasSubstr(message));
  }
  EXPECT_EQ(shell("diff -r run whole"), 0);
  EXPECT_EQ(text("other/metrics.jsonl"), "mine\n");
}

TEST_P(Resume, TheLastFewCheckpointsAndTheBestAreKept) {
  write_story();
  folder().write("other.txt",
                 "ZYXWVUTSRQPONMLKJIHGFEDCBA");  // which learning the story makes less likely
  ASSERT_EQ(
      shell(train(
          "--set 'data={path: story.txt, val_path: other.txt}' "
          "--set 'train={steps: 50, eval_every: 3, checkpoint_every: 10, keep_checkpoints: 2}'")),
      0);
  EXPECT_THAT(saved_steps(), ElementsAre(50, 40, 3));
  EXPECT_EQ(summary()["best_step"], 3);
  EXPECT_THAT(text("stdout"), HasSubstr("run/checkpoints/step-3)"));
}

class WsdTest : public ResumeTest {
 protected:
  /// Trains in the folder `run`, with a decay of a fifth unless `more` says otherwise.
  std::string wsd(const std::string& more) const {
    write_story();
    return train(
        "--set data.path=story.txt --set optimizer.kind=muon --set model.dropout=0.1 "
        "--set schedule.kind=wsd --set model.dim=8 --set 'train={eval_every: 3, eval_batches: 1, "
        "keep_checkpoints: 1, deterministic: true}' " +
        more);
  }
};

HS_SUITE(Wsd, WsdTest, kBackends);

TEST_P(Wsd, ARunThatIsMadeLongerGetsTheBitsOfOneThatWasLongFromTheStart) {
  const std::string prompts = "--set train.sample_prompts=the ";
  ASSERT_EQ(shell(wsd(prompts + "--set train.steps=13 && mv run whole")), 0) << text("stderr");
  ASSERT_EQ(shell(wsd(prompts + "--set train.steps=10")), 0);
  EXPECT_THAT(saved_steps(), ElementsAre(10, 8, 6));  // 6 was the best at step 8
  const std::string short_end = text("run/checkpoints/step-10/checkpoint.json");

  ASSERT_EQ(shell("train --resume run --set train.steps=13 --dry-run"), 0) << text("stderr");
  EXPECT_THAT(saved_steps(), ElementsAre(10, 8, 6));
  ASSERT_EQ(shell("train --resume run --set train.steps=13"), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("goes back to step 8, before its decay"));
  expect_the_same_end(13);
  EXPECT_EQ(text("run/step_samples.jsonl"), text("whole/step_samples.jsonl"));
  EXPECT_EQ(text("run/checkpoints/decayed-step-10/checkpoint.json"), short_end);
  EXPECT_EQ(shell("halfstep generate run/checkpoints/decayed-step-10 --max-tokens 1"), 0);

  ASSERT_EQ(shell("train --resume run"), 0);  // which samples once more, and has nothing to do
  expect_the_same_end(13);
  EXPECT_EQ(text("run/step_samples.jsonl"), text("whole/step_samples.jsonl"));
}

TEST_P(Wsd, GoesBackWithEpochsAndToTheVeryStart) {
  const std::string decay = "--set schedule.decay_steps=4 ";
  ASSERT_EQ(shell(wsd(decay + "--set train.epochs=0.25 && mv run whole")), 0) << text("stderr");
  ASSERT_EQ(shell(wsd(decay + "--set train.epochs=0.125")), 0);
  ASSERT_EQ(summary()["steps"], 4);
  ASSERT_EQ(shell("train --resume run --set train.epochs=0.25"), 0) << text("stderr");
  expect_the_same_end(8);
}

TEST_P(Wsd, SaysWhenTheRateJumps) {
  ASSERT_EQ(shell(wsd("--set train.steps=10 && cp -r run copy")), 0) << text("stderr");
  ASSERT_EQ(shell("train --resume copy --set train.steps=11 --set schedule.decay_steps=5"), 0);
  EXPECT_THAT(text("stderr"), HasSubstr("the rate drops at once; with schedule.decay_steps=3 it"));

  ASSERT_EQ(shell("rm -r run/checkpoints/step-8 && train --resume run --set train.steps=15"), 0);
  EXPECT_THAT(text("stderr"), HasSubstr("goes on from step 10, and its rate jumps back up"));
  EXPECT_THAT(saved_steps(), testing::Contains(12));
}

TEST_P(Resume, ABadTokenDeepInTheDataLosesNoSteps) {
  // Past the 2^28 tokens that are checked at the start, where only a moved position reaches it.
  constexpr int64_t kGood = (1 << 28) + 16 * 8;
  ASSERT_EQ(
      shell(
          "truncate -s " + std::to_string(2 * kGood) +
          " ids.bin && printf '\\200\\000' >>ids.bin && " +
          train(
              "--set 'data={path: ids.bin, shuffle: false, val_fraction: 0}' --set train.steps=0")),
      0)
      << text("stderr");
  const std::filesystem::path checkpoint = folder().path() / "run/checkpoints/step-0";
  Checkpoint::write(checkpoint, [&](const std::filesystem::path& edited) {
    std::filesystem::copy(checkpoint, edited);
    std::filesystem::remove(edited / Checkpoint::kManifest);
    Json progress = Json::parse(read_file(edited / Checkpoint::kProgress));
    progress["data_position"] = kGood / 16 - 3 * 8;
    write_whole_file(edited / Checkpoint::kProgress, progress.dump());
  });
  EXPECT_EQ(shell("train --resume run --set train.steps=9"), 2);
  EXPECT_THAT(text("stderr"),
              HasSubstr("ids.bin has token 128 at offset " + std::to_string(kGood)));
  EXPECT_THAT(saved_steps(), ElementsAre(2, 0));
}

// Every later release must pass this with the files as they are.
TEST_P(Resume, ARunOfFormatOneGoesOnAsItDid) {
  const std::string fixture = tests_folder() / "fixtures/format-1";
  ASSERT_EQ(
      shell("cp -r '" + fixture +
            "' run && cp -r run whole && train --resume run --set device=" + to_string(device())),
      0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("from run/checkpoints/step-6"));
  const std::vector<Json> expected = metrics("whole");
  ASSERT_EQ(metrics().size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const auto& [key, value] : expected[i].items()) {
      if (!value.is_number()) continue;
      EXPECT_NEAR(metrics()[i][key], value, 1e-4 * value.get<double>()) << key;
    }
  }
  ASSERT_EQ(shell("halfstep eval whole --json --precision fp32"), 0) << text("stderr");
  EXPECT_NEAR(Json::parse(text("stdout"))["loss"], expected.at(6)["val_loss"], 1e-4);
  EXPECT_EQ(shell("halfstep generate whole --max-tokens 3"), 0) << text("stderr");
}

}  // namespace
}  // namespace hs::test
