#include <gmock/gmock.h>

#include <future>
#include <random>
#include <thread>

#include "run/training/job.h"
#include "tests/support/own_task.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using Keys = std::vector<std::string>;

class CheckpointWriterTest : public TrainTest {
 protected:
  fs::path path_of(const std::string& run) const { return folder().path() / run; }
  std::vector<int64_t> saved_steps() const { return checkpoint_steps(path_of("run")); }

  RunOptions options_for(const std::string& run, const Keys& more) {
    write_story();
    RunOptions options{
        .config = "tiny.yaml",
        .overrides = {"device=" + to_string(device()),
                      "amp.precision=" + std::string{name_of(precision())},
                      "model={vocab_size: 32, dim: 16, layers: 1, heads: 2, dropout: 0.1}",
                      "data={seq_len: 8, batch_size: 4, tokenizer: char}",
                      "data.path=" + path_of("story.txt").string(), "optimizer.lr=0.01",
                      "train={steps: 8, deterministic: true}",
                      "train.out_dir=" + path_of(run).string()},
        .log = [this](LogLevel /*level*/, std::string_view line) {
          EXPECT_EQ(std::this_thread::get_id(), own_thread_);
          log_.append(line).append("\n");
        }};
    options.overrides.insert(options.overrides.end(), more.begin(), more.end());
    return options;
  }

  RunOptions own_task(const Keys& more) {
    RunOptions options = options_for("run", more);
    options.overrides.insert(options.overrides.end(), {"data.path=null", "data.tokenizer=auto"});
    options.model = parity_model;
    options.training_data = parity_data(64);
    options.validation_data = parity_data(8);
    return options;
  }

  /// As `hs::train`, with a change to the job.
  static RunResult train_with(const RunOptions& options, const std::function<void(Job&)>& change) {
    std::optional<EarlierRun> earlier;
    if (!options.resume.empty()) earlier.emplace(options.resume, Ranks{}, options.log);
    Job job = make_job(load_config(options.config, options.overrides), Resident::weights, options,
                       earlier ? earlier->checkpoint : std::nullopt);
    change(job);
    return run_training(job, earlier, options);
  }

  /// Makes the validations give `losses`, one after the other.
  static void script_validation(Job& job, const std::vector<float>& losses) {
    job.data.validation = {
        1, [losses, next = std::make_shared<size_t>()](const Context& context, int64_t) {
          return Batch{.extras = {{"loss", Tensor::full(context, {}, losses.at((*next)++))}}};
        }};
    job.build_model = [build = job.build_model](Parameters& parameters, const Config& config) {
      BuiltModel model = build(parameters, config);
      model.objective = {[loss = model.objective.loss](const Batch& batch) {
        return batch.find("loss") ? batch.at("loss") : loss(batch);
      }};
      return model;
    };
  }

  std::string take_log() { return std::exchange(log_, ""); }

 private:
  std::thread::id own_thread_ = std::this_thread::get_id();
  std::string log_;
};

HS_SUITE(BackgroundCheckpoints, CheckpointWriterTest, kBackendsAndTypes);

TEST_P(BackgroundCheckpoints, HoldTheStepTheyWereTakenAtThoughTrainingGoesOn) {
  RunOptions stopped = options_for("stopped", {"train.freeze=tokens"});
  stopped.should_stop = [](int64_t steps) { return steps == 4; };
  hs::train(stopped);
  take_log();

  std::promise<void> trained_on;
  RunOptions options = options_for("run", {"train.freeze=tokens", "train.checkpoint_every=4"});
  options.should_stop = [&](int64_t steps) {
    if (steps != 7) return false;
    EXPECT_THAT(take_log(), Not(HasSubstr("saved")));
    EXPECT_THAT(saved_steps(), ElementsAre());
    trained_on.set_value();
    return false;
  };
  train_with(options, [&](Job& job) {
    job.describe_model = [gate = trained_on.get_future().share()](const fs::path& /*folder*/) {
      gate.wait_for(std::chrono::minutes{1});
    };
  });
  EXPECT_THAT(take_log(), testing::AllOf(HasSubstr("step-4 (training paused "),
                                         HasSubstr("step-8 (training paused ")));
  for (const std::string file : {"model.safetensors", "state.safetensors"}) {
    EXPECT_TRUE(text("run/checkpoints/step-4/" + file) ==
                text("stopped/checkpoints/step-4/" + file))
        << file;
  }
}

HS_SUITE(KeptCheckpoints, CheckpointWriterTest, kBackends);

TEST_P(KeptCheckpoints, AFailedWriteEndsTheRunAndIsNotLoggedAsSaved) {
  for (const int failing : {2, 3}) {  // one that training outlasts, and the last
    fs::remove_all(path_of("run"));
    const auto fail = [&](Job& job) {
      job.describe_model = [failing, count = std::make_shared<int>()](const fs::path& staging) {
        if (++*count == failing) throw Error{"cannot write " + staging.string()};
      };
    };
    const RunOptions options =
        options_for("run", {"train={checkpoint_every: 3, keep_checkpoints: 1}"});
    EXPECT_TRUE(throws<Error>([&] { train_with(options, fail); },
                              "cannot write " + path_of("run/checkpoints").string()));
    EXPECT_THAT(saved_steps(), ElementsAre(3 * (failing - 1)));
    EXPECT_THAT(take_log(), Not(HasSubstr(failing == 2 ? "/step-6" : "/step-8")));
  }
}

TEST_P(KeptCheckpoints, ADryRunShowsTheCopy) {
  const DryRunResult planned =
      dry_run(options_for("run", {"model.dim=256", "train.checkpoint_every=2"}));
  EXPECT_NEAR(
      static_cast<double>(planned.checkpoint_copy_bytes) / static_cast<double>(planned.parameters),
      12, 0.05);
  EXPECT_EQ(dry_run(options_for("run", {})).checkpoint_copy_bytes, 0);
}

TEST_P(KeptCheckpoints, TheBestIsSavedAndIsNeverNan) {
  const RunOptions options = own_task({"train={steps: 10, eval_every: 2, keep_checkpoints: 1}"});
  train_with(options, [](Job& job) { script_validation(job, {NAN, 3, 2, -INFINITY, 4}); });
  EXPECT_EQ(summary()["best_step"], 6);
  EXPECT_THAT(saved_steps(), ElementsAre(10, 6));
  EXPECT_EQ(best_checkpoint(path_of("run"), nullptr).folder(), path_of("run/checkpoints/step-6"));

  fs::remove_all(path_of("run/checkpoints/step-6"));
  EXPECT_TRUE(throws([&] { best_checkpoint(path_of("run"), nullptr); },
                     "was at step 6, but no checkpoint of that step was kept"));
  EXPECT_TRUE(throws([&] { best_checkpoint(path_of("run/checkpoints/step-10"), nullptr); },
                     "only a run's folder has a best one"));
  fs::remove_all(path_of("run"));
  train_with(options, [](Job& job) { script_validation(job, std::vector<float>(5, NAN)); });
  EXPECT_TRUE(throws([&] { best_checkpoint(path_of("run"), nullptr); }, "has no best checkpoint"));
}

TEST_P(KeptCheckpoints, ReleaseOnesBestIsFoundUnlessItWasNan) {
  const fs::path run = tests_folder() / "fixtures/format-1";
  const Checkpoint best = best_checkpoint(run, nullptr);
  EXPECT_EQ(best.folder(), run / "checkpoints/step-6");
  EXPECT_EQ(stored_fingerprint(best), "");

  Json progress = Json::parse(read_file(best.file(Checkpoint::kProgress)));
  progress["best_validation"]["loss"] = nullptr;
  EXPECT_FALSE(read_progress(folder().write("progress.json", progress.dump())).best);
}

TEST_P(KeptCheckpoints, TheBestStartsAnewWhenTheDataHasChanged) {
  const auto go_on = [&](int steps, const std::string& fingerprint, float loss) {
    RunOptions options = own_task({"train.steps=" + std::to_string(steps)});
    if (exists("run")) options.resume = path_of("run");
    train_with(options, [&](Job& job) {
      job.data.fingerprint = fingerprint;
      script_validation(job, {loss});
    });
    return std::pair{summary()["best_step"].get<int>(),
                     take_log().find("the data has changed") != std::string::npos};
  };
  EXPECT_EQ(go_on(1, "", 1), std::pair(1, false));
  EXPECT_EQ(go_on(2, "one", 2), std::pair(1, false));
  EXPECT_EQ(go_on(3, "one", 3), std::pair(1, false));
  EXPECT_EQ(go_on(4, "other", 4), std::pair(4, true));
  EXPECT_EQ(stored_fingerprint(Checkpoint{path_of("run/checkpoints/step-4")}), "other");
}

TEST_P(KeptCheckpoints, OneFromBeforeABlowUpStaysAcrossResumes) {
  const Keys keys{"train={checkpoint_every: 2, keep_checkpoints: 1}", "data.val_fraction=0"};
  hs::train(options_for("run", keys));
  EXPECT_THAT(take_log(), Not(HasSubstr("blown up")));
  EXPECT_THAT(saved_steps(), ElementsAre(8));
  for (const int steps : {20, 30}) {
    RunOptions options = options_for("run", keys);
    options.resume = path_of("run");
    options.overrides.insert(options.overrides.end(),
                             {"optimizer.lr=3", "train.steps=" + std::to_string(steps)});
    hs::train(options);
    EXPECT_THAT(take_log(), testing::AllOf(HasSubstr("the loss has blown up"),
                                           HasSubstr("step-8 is from before that")));
    EXPECT_THAT(saved_steps(), testing::AllOf(testing::Contains(steps), testing::Contains(8),
                                              testing::SizeIs(testing::Le(3))));
    EXPECT_EQ(summary()["blown_up"], true);
  }
}

TEST_P(KeptCheckpoints, OneFromBeforeABlowUpOutlastsAShortRecovery) {
  const RunOptions options = options_for("run", {"train.keep_checkpoints=1"});
  RunFolder run{load_config(options.config, options.overrides), std::nullopt, 1};
  RunProgress progress;
  for (progress.step = 1; progress.step <= 900; ++progress.step) {
    const bool is_low = progress.step < 350 || (progress.step > 650 && progress.step < 850);
    progress.trend.add(progress.step, is_low ? 3 : 9);
    if (progress.step % 300 != 0) continue;
    run.save_checkpoint(progress, [](const fs::path& /*folder*/) {});
    run.remove_old_checkpoints(progress, progress.trend);
  }
  EXPECT_GT(progress.trend.sound_step, 800);
  EXPECT_THAT(saved_steps(), ElementsAre(900, 300));
}

TEST_P(KeptCheckpoints, OneThatIsBeingReadStaysUntilTheReaderIsDone) {
  std::optional<SavedModel> reader;
  RunOptions options = options_for("run", {"train={checkpoint_every: 1, keep_checkpoints: 1}"});
  options.should_stop = [&](int64_t steps) {
    if (steps == 2) reader.emplace(path_of("run"));
    if (steps != 7 || !reader) return false;
    Parameters parameters{context()};
    const TinyTransformer model{parameters, reader->config()};
    EXPECT_NO_THROW(reader->load_into(parameters));
    reader.reset();
    return false;
  };
  const RunResult result = hs::train(options);
  EXPECT_THAT(saved_steps(),
              testing::Each(testing::AnyOf(8, result.best.value_or(Validation{}).step)));
}

TEST_P(KeptCheckpoints, FollowTheirFolderOrEndInAnError) {
  RunOptions options = options_for("run", {"train.checkpoint_every=1"});
  options.should_stop = [&](int64_t steps) {
    if (steps == 3) fs::rename(path_of("run"), path_of("moved"));
    return false;
  };
  EXPECT_TRUE(fs::equivalent(hs::train(options).checkpoint, path_of("moved/checkpoints/step-8")));
  EXPECT_TRUE(exists("moved/summary.json"));
  EXPECT_FALSE(exists("run"));

  options = options_for("run", {});
  options.should_stop = [&](int64_t steps) {
    return steps == 3 && fs::remove_all(path_of("run")) == 0;
  };
  EXPECT_TRUE(throws<Error>([&] { hs::train(options); }, "run has been removed"));
  EXPECT_FALSE(exists("run"));
}

/// Of 3000 steps with normal noise.
LossTrend trend_of(const std::function<float(float step)>& mean, float noise, bool& ever_blew_up) {
  std::mt19937 random{7};
  std::normal_distribution<float> normal;
  LossTrend trend;
  ever_blew_up = false;
  for (int step = 1; step <= 3000; ++step) {
    trend.add(step, mean(static_cast<float>(step)) + noise * normal(random));
    ever_blew_up = ever_blew_up || trend.has_blown_up;
  }
  return trend;
}

TEST(LossTrends, TakeNeitherNoiseNorOneWildBatchForABlowUp) {
  const std::vector<std::pair<std::function<float(float)>, float>> healthy{
      {[](float step) { return 3 + 8 * std::exp(-step / 100); }, 0.05F},
      {[](float /*step*/) { return 2.0F; }, 0.7F},
      {[](float step) { return 5 * std::exp(-step / 50) + (step > 2000 ? 0.02F : 0); }, 0},
      {[](float step) { return step == 500   ? 1e30F
                               : step == 900 ? NAN
                                             : 3; }, 0.05F},
      {[](float step) { return 1e4F - step; }, 500},
      {[](float step) { return -step / 100; }, 0.1F}};
  for (const auto& [mean, noise] : healthy) {
    bool ever_blew_up = false;
    EXPECT_GT(trend_of(mean, noise, ever_blew_up).sound_step, 2990) << noise;
    EXPECT_FALSE(ever_blew_up) << noise;
  }
}

TEST(LossTrends, FindTheLastSoundStepBeforeASuddenOrASlowOne) {
  bool ever_blew_up = false;
  const auto sound_step_of = [&](const std::function<float(float)>& mean) {
    const LossTrend trend = trend_of(mean, 0.05F, ever_blew_up);
    return trend.has_blown_up ? trend.sound_step : -1;
  };
  EXPECT_EQ(sound_step_of([](float step) { return step <= 1000 ? 3.0F : 7.5F; }), 999);
  EXPECT_EQ(sound_step_of([](float step) { return step == 1 ? 4.8F : 300; }), 0);
  EXPECT_NEAR(sound_step_of([](float step) { return 3.6F + std::max(0.0F, step - 1000) / 500; }),
              1100, 50);
  EXPECT_EQ(sound_step_of([](float step) { return step > 1000 && step < 1100 ? 9.0F : 3; }), -1);
  EXPECT_TRUE(ever_blew_up);
}

}  // namespace
}  // namespace hs::test
