#include <gmock/gmock.h>

#include <csignal>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/checkpoint.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class FaultsTest : public TrainTest {
 protected:
  /// Runs `command` where the folder `disk` is a file system of that size.
  static std::string with_disk(int kibibytes, const std::string& command) {
    return "mkdir -p disk && unshare --user --map-root-user --mount sh -c \"mount -t tmpfs -o "
           "size=" +
           std::to_string(kibibytes) + "k none disk && " + command + '"';
  }

  int64_t newest_whole_step() const {
    const auto newest = newest_whole_checkpoint(folder().path() / "run", nullptr);
    if (!newest) return -1;
    return Json::parse(read_file(newest->file(Checkpoint::kProgress)))["step"];
  }
};

HS_SUITE(Faults, FaultsTest, kCpuOnly);

TEST_P(Faults, AFullDiskIsFoundAtTheStartOrLeavesTheLastCheckpointWhole) {
  if (shell(with_disk(64, "true")) != 0)
    GTEST_SKIP() << "needs user namespaces: " << text("stderr");
  const std::string on_disk = "--set train.out_dir=disk/run --set train.checkpoint_every=2 ";
  EXPECT_EQ(shell(with_disk(64, train(on_disk))), 1);
  EXPECT_THAT(text("stderr"),
              testing::AllOf(HasSubstr("a checkpoint takes"), Not(HasSubstr("step 1/"))));

  EXPECT_EQ(shell(with_disk(700, train(on_disk + "; echo \\$?; cp -r disk/run run"))), 0);
  EXPECT_EQ(text("stdout"), "1\n");
  EXPECT_THAT(text("stderr"),
              testing::AllOf(HasSubstr("warning: the disk has room for 2 checkpoints"),
                             HasSubstr("No space left on device")));
  EXPECT_EQ(newest_whole_step(), 4);
  EXPECT_EQ(shell("train --resume run --set train.steps=7"), 0) << text("stderr");
}

TEST_P(Faults, AFullDiskIsPrunedBeforeItsRoomIsChecked) {
  if (shell(with_disk(64, "true")) != 0)
    GTEST_SKIP() << "needs user namespaces: " << text("stderr");
  ASSERT_EQ(shell(train("--set 'train={steps: 4, checkpoint_every: 1}'")), 0);
  EXPECT_EQ(shell(with_disk(
                1300,
                "cp -r run disk && ! cat /dev/zero >disk/rest && train --resume disk/run "
                "--set train.keep_checkpoints=1 --set train.steps=6 && ls disk/run/checkpoints")),
            0)
      << text("stderr");
  EXPECT_THAT(text("stdout"), HasSubstr("step-6"));
}

TEST_P(Faults, AWriteThatFailsLeavesTheOnlyCheckpointWhole) {
  ASSERT_EQ(shell(train("--set train.steps=2 --set train.keep_checkpoints=1")), 0);
  EXPECT_EQ(shell("ulimit -f 64 && train --resume run --set train.steps=4"), 1);
  EXPECT_THAT(text("stderr"), HasSubstr("File too large"));
  EXPECT_EQ(newest_whole_step(), 2);
  EXPECT_EQ(shell("ls -A run/checkpoints"), 0);
  EXPECT_EQ(text("stdout"), "step-2\n");
  EXPECT_EQ(shell("halfstep eval run >/dev/full"), 1);
  EXPECT_THAT(text("stderr"), HasSubstr("cannot write the results"));
}

TEST_P(Faults, AnUnwritableFolderIsFoundBeforeTraining) {
  folder().write("file", "");
  EXPECT_EQ(shell(train("--set train.out_dir=file/run")), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("cannot be made: file/run"));
  if (shell(with_disk(64, "true")) != 0)
    GTEST_SKIP() << "needs user namespaces: " << text("stderr");
  ASSERT_EQ(shell(train("--set train.steps=1")), 0);
  for (const std::string locked : {"run", "run/checkpoints"}) {
    EXPECT_EQ(shell(with_disk(64, concatenate("mount --bind -o ro ", locked, ' ', locked,
                                              " && train --resume run --set train.steps=9"))),
              1);
    EXPECT_THAT(text("stderr"),
                testing::AllOf(HasSubstr("Read-only file system"), Not(HasSubstr("step 2/"))));
  }
}

TEST_P(Faults, AClosedPipeOrTerminalLosesNothing) {
  EXPECT_EQ(shell(train("--set train.steps=99 2>&1 >/dev/null | true")), 0);
  EXPECT_EQ(newest_whole_step(), 99);
  EXPECT_EQ(shell("rm -r run; env --default-signal=HUP " + train("--set train.steps=1e8 & ") +
                  wait_for_lines(1) + "kill -HUP $!; wait $!"),
            128 + SIGHUP);
  EXPECT_EQ(summary()["steps"], newest_whole_step());
}

TEST_P(Faults, CtrlCDoesNotLookFinishedNorWaitForAllOfALongStep) {
  // Its first step would take minutes.
  EXPECT_EQ(shell("env --default-signal=INT " +
                  train("--set 'model={layers: 200}' --set train.grad_accum=4096 2>log & ") +
                  "until grep -qs 'writing to' log; do kill -0 $! || break; sleep 0.01; done; "
                  "sleep 0.2; kill -INT $!; wait $!"),
            128 + SIGINT)
      << text("log");
  EXPECT_THAT(text("stdout"), testing::AllOf(HasSubstr("by SIGINT"), HasSubstr("--resume run"),
                                             Not(HasSubstr("final loss"))));
  EXPECT_THAT(text("log"), HasSubstr("stopping at step 0 of 60, so the run is not finished"));
  EXPECT_EQ(summary()["finished"], false);
  EXPECT_EQ(newest_whole_step(), 0);
}

TEST_P(Faults, AMistypedCommandGetsTheNearest) {
  EXPECT_EQ(shell("halfstep genrate run"), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("no command genrate; the nearest is generate"));
}

TEST_P(Faults, AUlimitIsNamedWhenMemoryRunsOut) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers map more than such a limit";
  for (const char* too_large :
       {"model.dim=16384", "model.mlp_dim=2e4 --set data.batch_size=4096"}) {
    EXPECT_EQ(shell("ulimit -v 4194304; OMP_NUM_THREADS=1 " + train("--set ") + too_large), 1);
    EXPECT_THAT(text("stderr"), HasSubstr("`ulimit -v` allows this process only 4096 MiB"));
    EXPECT_THAT(text("stderr"),
                Not(testing::ContainsRegex("([5-9][0-9]{3}|[0-9]{5}) MiB (are )?free")));
  }
}

TEST_P(Faults, DataThatShrinksIsNamedAsTheCause) {
  EXPECT_EQ(
      shell("truncate -s 8M ids.bin; " + train("--set data.path=ids.bin --set train.steps=1e8 & ") +
            wait_for_lines(1) + "truncate -s 0 ids.bin; wait $!"),
      1);
  EXPECT_THAT(text("stderr"), HasSubstr("a file that is in use has shrunk"));
}

TEST_P(Faults, AUsersTextStaysTextInLogsAndJson) {
  const std::string name = "a{}%s\033[2J\n\"\xE9";
  folder().write("name", name);
  write_story();
  ASSERT_EQ(
      shell(
          R"sh(mkdir "$(cat name)" && mv story.txt "$(cat name)" && touch "$(cat name).yaml" && )sh"
          R"sh(cd "$(cat name)" && )sh" +
          train("--set train.steps=1 --set data.path=story.txt") +
          R"sh(&& cd .. && HOME=$PWD halfstep eval "~/$(cat name)/run" --precision float32 --json >json && )sh"
          R"sh(halfstep compare --seconds 0.01 --set train.steps=1 --report page.html )sh" +
          small_model(R"sh("$(cat name).yaml")sh")),
      0)
      << text("stderr");
  EXPECT_THAT(Json::parse(text("json"))["model"].get<std::string>(),
              HasSubstr("a{}%s\033[2J\n\"\uFFFD"));
  for (const char* file : {"stderr", "stdout", "page.html"}) {
    EXPECT_THAT(text(file), testing::AllOf(HasSubstr("a{}%s\\x1b[2J\\x0a"), Not(HasSubstr("\033"))))
        << file;
    EXPECT_NO_THROW(for_each_character(text(file), [](char32_t, size_t) {})) << file;
  }
}

HS_SUITE(Diverging, FaultsTest, kBackendsAndTypes);

TEST_P(Diverging, NamesTheStepAndTheTensorAndKeepsTheGoodWeights) {
  ASSERT_EQ(shell(train("--set 'train={steps: 2, checkpoint_every: 1, keep_checkpoints: 1}' "
                        "--set amp.loss_scale=1")),
            0);
  // The gradients of step 3 are finite, and its update is not.
  const std::string resume =
      "train --resume run --set train.steps=99 --set optimizer.lr=3e38 --set "
      "optimizer.weight_decay=9 ";
  EXPECT_EQ(shell(resume), 1);
  EXPECT_THAT(text("stderr"), HasSubstr("step 3: the weight tokens.weight is not finite"));
  EXPECT_EQ(shell(resume + "--set train.checkpoint_every=0 --set amp.loss_scale=auto"), 1);
  EXPECT_THAT(text("stderr"),
              testing::ContainsRegex("step [0-9]+: the gradient of tokens.weight is not finite"));
  EXPECT_THAT(checkpoint_steps(folder().path() / "run"), testing::ElementsAre(2));
}

}  // namespace
}  // namespace hs::test
