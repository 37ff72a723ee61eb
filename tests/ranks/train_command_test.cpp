#include <gmock/gmock.h>

#include <csignal>

#include "src/formats/checkpoint.h"
#include "tests/ranks/launch.h"
#include "tests/support/task_files.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

constexpr const char* kSharded = "--set parallel.shard_optimizer=true ";

class TrainOnRanksTest : public LaunchTest {
 protected:
  /// Whatever the ranks, a step takes six micro-batches.
  static std::string accumulate(int ranks) {
    return "--set train.grad_accum=" + std::to_string(6 / ranks) + ' ';
  }

  static std::string settings(int ranks) {
    return "--set data.path=story.txt --set data.batch_size=2 --set optimizer.clip_norm=1 "
           "--set optimizer.lr=0.003 --set parallel.bucket_kib=9 "
           "--set 'train={steps: 20, eval_every: 8, checkpoint_every: 10}' " +
           accumulate(ranks);
  }

  /// Leaves the run of one plain process in the folder `alone`.
  void train_alone(const std::string& more = "") const {
    write_story();
    ASSERT_EQ(shell(train(settings(1) + more) + "&& mv run alone"), 0) << text("stderr");
  }

  void expect_the_losses_of_one_process() const {
    const std::vector<Json> expected = metrics("alone");
    const std::vector<Json> actual = metrics();
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      const char* key = expected[i].contains("loss") ? "loss" : "val_loss";
      EXPECT_NEAR(actual[i].at(key), expected[i][key], 1e-4) << expected[i];
    }
  }

  int occurrences(const std::string& file, const std::string& fragment) const {
    const std::string all = text(file);
    int count = 0;
    for (size_t at = all.find(fragment); at != std::string::npos; at = all.find(fragment, at + 1)) {
      ++count;
    }
    return count;
  }

  /// Starts an endless run in the background, whose ranks note their process ids in pid-RANK.
  static std::string start_endless(const std::string& more) {
    return mpirun(2) + R"(sh -c 'echo $$ >pid-$OMPI_COMM_WORLD_RANK; exec "$@"' sh )" +
           train(settings(2) + more + "--set train.steps=1e8 & ") + wait_for_lines(15);
  }

  int64_t newest_step() const { return checkpoint_steps(folder().path() / "run").at(0); }
};

HS_SUITE(TrainOnRanks, TrainOnRanksTest, kBackends);

TEST_P(TrainOnRanks, EachFurtherTaskHasTheLossesOfOneProcess) {
  write_task_files(folder());
  for (const std::string& task : kTasksWithFiles) {
    SCOPED_TRACE(task);
    const std::string command =
        "train " + task_arguments(task, device()) +
        "--set train.steps=4 --set optimizer.lr=0.001 --set optimizer.clip_norm=0 ";
    ASSERT_EQ(shell("rm -rf alone run && " + command + "--out alone --set train.grad_accum=2"), 0)
        << text("stderr");
    ASSERT_EQ(shell(mpirun(2) + command + "--out run"), 0) << text("stderr");
    expect_the_losses_of_one_process();
    // Adam would hide a gradient that is too small by the number of ranks.
    EXPECT_NEAR(metrics().at(1)["grad_norm"], metrics("alone").at(1)["grad_norm"], 1e-3);
  }
}

TEST_P(TrainOnRanks, InFp8TheyRoundEachMicroBatchAsOneProcessDoes) {
  if (!has(Precision::fp8)) GTEST_SKIP() << "this GPU has no FP8";
  const std::string in_fp8 = "--set 'amp={precision: fp8, fp8_small_layers: true}' ";
  train_alone(in_fp8);
  ASSERT_EQ(shell(mpirun(2) + train(settings(2) + in_fp8 + kSharded)), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("mlp 32 -> 128 -> 32: fp8"));
  const std::vector<Json> alone = metrics("alone");
  // Later steps drift apart, as sums in another order move a weight across a tie.
  for (const char* key : {"loss", "grad_norm"})
    EXPECT_NEAR(metrics()[0].at(key), alone[0][key], 1e-4);
  EXPECT_NEAR(summary()["val_loss"], alone.back().at("val_loss"), 0.02);
}

TEST_P(TrainOnRanks, OneTwoAndThreeGiveTheSameLossesShardedOrNot) {
  train_alone();
  for (const int ranks : {1, 2, 3}) {
    for (const std::string sharding : {"", kSharded}) {
      SCOPED_TRACE(std::to_string(ranks) + " ranks " + sharding);
      ASSERT_EQ(shell("rm -rf run; " + mpirun(ranks) + train(settings(ranks) + sharding)), 0)
          << text("stderr");
      expect_the_losses_of_one_process();
      EXPECT_EQ(summary()["ranks"], ranks);
      EXPECT_NEAR(summary()["step_ms"].get<double>() * summary()["tokens_per_s"].get<double>(),
                  6 * 2 * 16 * 1000, 1);
      EXPECT_THAT(text("stderr"),
                  HasSubstr(device().is_cuda() ? "gradients: NCCL" : "gradients: MPI"));
      EXPECT_EQ(occurrences("stderr", "step 20/20") + occurrences("stdout", "final loss"), 2);
    }
  }
}

TEST_P(TrainOnRanks, TwoClassifyAsOneDoes) {
  write_encoder_files(folder());
  const std::string keys =
      "--set model.init_from=bert --set data.path=reviews.csv --set data.batch_size=1 "
      "--set data.val_fraction=0.3 --set optimizer.lr=0.001 --set train.steps=5 "
      "--set model.dropout=0 ";
  ASSERT_EQ(shell(train(keys + accumulate(1)) + "&& mv run alone"), 0) << text("stderr");
  ASSERT_EQ(shell(mpirun(2) + train(keys + accumulate(2))), 0) << text("stderr");
  expect_the_losses_of_one_process();
  EXPECT_EQ(metrics().back().at("val_macro_f1"), metrics("alone").back()["val_macro_f1"]);
  EXPECT_EQ(metrics().back().at("by_label"), metrics("alone").back()["by_label"]);
}

TEST_P(TrainOnRanks, AnyNumberTakeTheSameRecordsInAStepOfSoManyTokens) {
  write_encoder_files(folder());
  const std::string keys =
      "--set model.init_from=bert --set data.path=reviews.csv --set data.batch_size=auto "
      "--set optimizer.lr=0.001 --set train.epochs=2 --set model.dropout=0 ";
  ASSERT_EQ(shell(train(keys) + "&& mv run alone"), 0) << text("stderr");
  ASSERT_EQ(shell(mpirun(3) + train(keys)), 0) << text("stderr");
  expect_the_losses_of_one_process();
}

TEST_P(TrainOnRanks, OneGivesTheBitsOfThePlainPathFromInsideTheGraph) {
  const std::string more =
      "--set 'model={dim: 128, layers: 2, dropout: 0.1}' --set amp.precision=fp16 "
      "--set train.grad_accum=1 --set train.deterministic=true ";
  train_alone(more);
  for (const std::string& flags : {more, more + kSharded}) {
    ASSERT_EQ(shell("rm -rf run; " + mpirun(1) + train(settings(1) + flags)), 0) << text("stderr");
    EXPECT_THAT(text("stderr"),
                testing::AllOf(HasSubstr("gradients: "), HasSubstr("step: one replayed")));
    for (const std::string file : {"/metrics.jsonl", "/checkpoints/step-20/model.safetensors"}) {
      EXPECT_TRUE(text("run" + file) == text("alone" + file)) << file;
    }
  }
}

TEST_P(TrainOnRanks, ACheckpointResumesWithOtherRanksAndSharding) {
  train_alone();
  const auto resume = [&](int ranks, const std::string& more) {
    const std::string launcher = ranks > 1 ? mpirun(ranks) : "";
    return shell(launcher + "train --resume run " + accumulate(ranks) + more);
  };
  ASSERT_EQ(shell(mpirun(2) + train(settings(2) + kSharded + "--set train.steps=8")), 0)
      << text("stderr");
  ASSERT_EQ(resume(3, "--set train.steps=16"), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("the ranks were 2 and now are 3"));
  ASSERT_EQ(resume(1, "--set train.steps=20"), 0) << text("stderr");
  expect_the_losses_of_one_process();

  ASSERT_EQ(shell("rm -r run && cp -r alone run && cd run/checkpoints && rm -r step-16 step-20"),
            0);
  ASSERT_EQ(resume(3, kSharded), 0) << text("stderr");
  expect_the_losses_of_one_process();
  ASSERT_EQ(shell("rm -r run/checkpoints/step-20"), 0);
  ASSERT_EQ(resume(2, "--set parallel.shard_optimizer=false"), 0) << text("stderr");
  expect_the_losses_of_one_process();
}

TEST_P(TrainOnRanks, AKilledRankEndsTheJobWhichResumesToTheSameBits) {
  write_story();
  const std::string more =
      kSharded + std::string{"--set model.dropout=0.1 --set train.deterministic=true "};
  // The limit is the promise under test, and no measure of speed.
  EXPECT_NE(shell(start_endless(more) +
                  "kill -KILL $(cat pid-1); date +%s >killed; wait $!; "
                  "code=$?; echo $(($(date +%s) - $(cat killed))) >seconds; exit $code"),
            0);
  EXPECT_LT(std::stoi(text("seconds")), 30);

  const int64_t end = newest_step() + 5;
  const std::string steps = "--set train.steps=" + std::to_string(end) + ' ';
  ASSERT_EQ(shell(mpirun(2) + "train --resume run " + steps + "&& mv run resumed"), 0)
      << text("stderr");
  ASSERT_EQ(shell(mpirun(2) + train(settings(2) + more + steps)), 0) << text("stderr");
  const std::string manifest = "/checkpoints/step-" + std::to_string(end) + "/checkpoint.json";
  EXPECT_EQ(text("resumed" + manifest), text("run" + manifest));
  EXPECT_TRUE(metrics("resumed") == metrics());
}

TEST_P(TrainOnRanks, ASignalToOneRankMakesAllSaveAndStop) {
  write_story();
  EXPECT_EQ(shell(start_endless(kSharded) + "kill -TERM $(cat pid-1); wait $!"), 128 + SIGTERM)
      << text("stderr");
  EXPECT_EQ(summary()["steps"], newest_step());
}

TEST_P(TrainOnRanks, ARankThatStopsAnsweringIsNamedAndThenGivenUp) {
  write_story();
  // GPUs that are shared take long to start, and no rank must be given up then.
  const std::string seconds = device().is_cuda() || kSanitized ? "15" : "3";
  EXPECT_EQ(shell("export HALFSTEP_RANK_TIMEOUT=" + seconds + "; " + start_endless("") +
                  "kill -STOP $(cat pid-0); timeout 60 tail --pid=$(cat pid-1) -f /dev/null || "
                  "kill -KILL $(cat pid-*); wait $!"),
            1);
  EXPECT_THAT(text("stderr"),
              testing::AllOf(HasSubstr("the others give up after " + seconds + " s"),
                             HasSubstr("rank 1: rank 0 has not answered for " + seconds + " s")));
}

TEST_P(TrainOnRanks, AWriteThatFailsInTheBackgroundStopsAll) {
  write_story();
  EXPECT_EQ(shell(start_endless(kSharded) +
                  "(cd run/checkpoints && seq -f .step-%g0.unfinished 999 | xargs touch); wait $!"),
            1);
  EXPECT_EQ(occurrences("stderr", "cannot write in run/checkpoints"), 1) << text("stderr");
  EXPECT_NO_THROW(newest_whole_checkpoint(folder().path() / "run", nullptr));
}

TEST_P(TrainOnRanks, AnErrorIsToldOnceWhicheverRankMeetsIt) {
  EXPECT_EQ(shell(mpirun(3) + train("--set model.dimm=3")), 2);
  EXPECT_EQ(occurrences("stderr", "unknown key"), 1);

  folder().write("0.txt", std::string(999, 'a'));
  EXPECT_EQ(shell(mpirun(2) + R"(sh -c 'exec "$@" --set data.path=$OMPI_COMM_WORLD_RANK.txt' sh )" +
                  train("")),
            2);
  EXPECT_THAT(text("stderr"), HasSubstr("rank 1: --set: data.path cannot be used"));
  EXPECT_FALSE(exists("run"));

  EXPECT_EQ(shell(mpirun(2) + train("--set optimizer.lr=1e30")), 1);
  EXPECT_EQ(occurrences("stderr", "step 2: the gradient of tokens.weight is not finite"), 1);
}

TEST_P(TrainOnRanks, ADryRunCountsTheWholeBatchAndTheShardedMoments) {
  const auto dry_run = [&](const std::string& more) {
    EXPECT_EQ(shell(mpirun(2) + train("--dry-run --json " + more)), 0) << text("stderr");
    return Json::parse(text("stdout"));
  };
  const Json whole = dry_run("");
  EXPECT_EQ(whole["tokens_per_step"], 2 * 8 * 16);
  EXPECT_NEAR(whole["peak_memory_bytes"].get<double>() -
                  dry_run(kSharded)["peak_memory_bytes"].get<double>(),
              4 * whole["parameters"].get<double>(), 8192);
}

HS_SUITE(Launchers, TrainTest, kCpuOnly);

TEST_P(Launchers, CopiesThatCannotReachEachOtherAreRefused) {
  for (const std::string variable :
       {"SLURM_STEP_NUM_TASKS", "PMI_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_WORLD_SIZE=1 WORLD_SIZE"}) {
    EXPECT_EQ(shell(variable + "=4 ASAN_OPTIONS=detect_leaks=0 " + train("")), 2) << text("stderr");
    EXPECT_THAT(text("stderr"), HasSubstr("started 4 processes, which would each train alone"));
    EXPECT_FALSE(exists("run"));
  }
  EXPECT_EQ(shell("OMPI_COMM_WORLD_SIZE=2 halfstep bench"), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("bench runs in one"));
  EXPECT_EQ(shell("SLURM_STEP_NUM_TASKS=1 " + train("--set train.steps=1")), 0) << text("stderr");
}

TEST_P(Launchers, AProcessStartedFromSrunsShellTrains) {
  const std::string step =
      "export ASAN_OPTIONS=detect_leaks=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 SLURM_PROCID=0; ";
  const std::string task = R"(sh -c 'export SLURM_TASK_PID=$$; "$@"; exit $?' sh )";
  // An srun that was typed in that shell gives its tasks a pipe.
  EXPECT_EQ(shell(step + "true | " + task + train("")), 2) << text("stderr");
  EXPECT_EQ(shell(step + task + train("--set train.steps=1 </dev/null")), 0) << text("stderr");
}

}  // namespace
}  // namespace hs::test
