#include "halfstep/run.h"

#include <gmock/gmock.h>

#include <csignal>

#include "tests/support/own_task.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

class RunTest : public TrainTest {
 protected:
  RunOptions options_for(const std::string& run, const std::vector<std::string>& more = {}) const {
    RunOptions options{
        .config = "tiny.yaml",
        .overrides = {"device=" + to_string(device()),
                      "amp.precision=" + std::string{name_of(precision())},
                      "model={vocab_size: 32, dim: 16, layers: 2, heads: 2, dropout: 0.1}",
                      "data={seq_len: 8, batch_size: 8}", "optimizer.lr=0.01",
                      "train={steps: 12, deterministic: true}",
                      "train.out_dir=" + (folder().path() / run).string()},
        .log = nullptr};
    options.overrides.insert(options.overrides.end(), more.begin(), more.end());
    return options;
  }

  RunOptions own_task(const std::string& run, const std::vector<std::string>& more = {}) const {
    RunOptions options = options_for(run, more);
    options.model = parity_model;
    options.training_data = parity_data(203);
    return options;
  }

  /// Stops `options` after five steps, and goes on from nothing but the folder and the program.
  static RunResult stop_and_resume(RunOptions options) {
    options.should_stop = [](int64_t steps) { return steps == 5; };
    const RunResult stopped = hs::train(options);
    EXPECT_EQ(stopped.steps, 5);
    return hs::train({.resume = stopped.folder,
                      .model = options.model,
                      .training_data = options.training_data,
                      .update_rule = options.update_rule,
                      .log = nullptr});
  }

  static std::string weights_of(const RunResult& run) {
    return read_file(run.checkpoint / "model.safetensors");
  }
};

HS_SUITE(Runs, RunTest, kBackendsAndTypes);

TEST_P(Runs, OfAnOwnModelDataAndRuleResumeToTheSameBits) {
  const auto with_rule = [&](const std::string& run) {
    RunOptions options = own_task(run, {"train.freeze=table", "train.grad_accum=2"});
    options.update_rule = UpdateRule::custom({"average", {"mean"}, [](ParameterUpdate& p) {
                                                p.state[0] =
                                                    scale(add(p.state[0], p.gradient), 0.5F);
                                                p.weight = sub(p.weight, mul(p.state[0], p.lr));
                                              }});
    return options;
  };
  EXPECT_EQ(weights_of(stop_and_resume(with_rule("broken"))),
            weights_of(hs::train(with_rule("whole"))));
  EXPECT_EQ(metrics("broken"), metrics("whole"));
}

TEST_P(Runs, WithSgdAndFrozenLayersResumeToTheSameBits) {
  const std::vector<std::string> keys{"optimizer={kind: sgd, nesterov: true}",
                                      "train.freeze=[tokens, blocks.0]"};
  const RunResult whole = hs::train(options_for("whole", keys));
  EXPECT_EQ(weights_of(stop_and_resume(options_for("broken", keys))), weights_of(whole));

  const SafetensorsFile state{whole.checkpoint / "state.safetensors"};
  EXPECT_THAT(state.names(), testing::Contains("momentum.blocks.1.mlp.up.weight"));
  EXPECT_THAT(state.names(), testing::Each(testing::Not(HasSubstr("blocks.0"))));
  EXPECT_EQ(shell("halfstep eval whole --device " + to_string(device())), 0) << text("stderr");
}

TEST_P(Runs, WithMuonResumeToTheSameBits) {
  const std::vector<std::string> keys{"optimizer.kind=muon", "model.activation=swiglu"};
  const RunResult whole = hs::train(options_for("whole", keys));
  EXPECT_EQ(weights_of(stop_and_resume(options_for("broken", keys))), weights_of(whole));
  EXPECT_THAT(text("whole/config.yaml"), HasSubstr("momentum: 0.95\n  nesterov: true"));
  EXPECT_THAT(SafetensorsFile{whole.checkpoint / "state.safetensors"}.names(),
              testing::IsSupersetOf({"momentum.blocks.1.mlp.up.weight", "first_moment.head.weight",
                                     "first_moment.tokens.weight", "first_moment.norm.weight"}));
}

HS_SUITE(RunControl, RunTest, kBackends);

TEST_P(RunControl, GivesWhatTheCommandGives) {
  RunOptions options = options_for("library", {"train.eval_every=6"});
  std::vector<int64_t> steps;
  std::vector<int64_t> validations;
  options.on_step = [&](const TrainProgress& progress) { steps.push_back(progress.metrics.step); };
  options.on_validation = [&](const Validation& validation) {
    validations.push_back(validation.step);
  };
  const RunResult result = hs::train(options);
  EXPECT_EQ(steps.size(), 12);
  EXPECT_EQ(validations, (std::vector<int64_t>{6, 12}));

  ASSERT_EQ(shell("train --config library/config.yaml --set train.out_dir=run"), 0)
      << text("stderr");
  EXPECT_EQ(metrics("library"), metrics("run"));
  EXPECT_EQ(result.loss, summary()["final_loss"].get<float>());
}

TEST_P(RunControl, WeighsTheLossAndTheMetricsByWhatTheyCount) {
  const auto validate = [&](const std::string& run, int batch_size) {
    RunOptions options =
        own_task(run, {"train.steps=0", "data.batch_size=" + std::to_string(batch_size)});
    options.validation_data = parity_data(11);
    return hs::train(options).latest.value_or(Validation{});
  };
  const Validation at_once = validate("once", 11);
  const Validation in_parts = validate("run", 4);
  EXPECT_NEAR(in_parts.loss, at_once.loss, 1e-6);
  EXPECT_FLOAT_EQ(in_parts.metrics.at("odd"), 5.0F / 11);
  EXPECT_FLOAT_EQ(metrics().back()["val_odd"].get<float>(), 5.0F / 11);
  EXPECT_FLOAT_EQ(summary()["val_odd"].get<float>(), 5.0F / 11);
}

TEST_P(RunControl, AnOwnModelTakesTheConfigsTextAndStartsFromARun) {
  write_story();
  const auto options = [&](const std::string& run, const std::string& more) {
    RunOptions own = options_for(
        run, {"data={tokenizer: char, path: " + (folder().path() / "story.txt").string() + "}",
              "model.vocab_size=auto", more});
    own.model = [](Parameters& parameters, const TransformerConfig& config) {
      const Embedding bigrams{parameters, "bigrams", config.vocab_size, config.vocab_size};
      return Objective{
          [=](const Batch& batch) { return cross_entropy(bigrams(batch.inputs), batch.targets); }};
    };
    return own;
  };
  const RunResult first = hs::train(options("first", "optimizer.lr=0.3"));
  RunOptions second = options("second", "model.init_from=" + first.folder.string());
  second.overrides.emplace_back("train.steps=0");
  EXPECT_LT(first.loss, 1.5F);
  EXPECT_EQ(weights_of(hs::train(second)), weights_of(first));

  RunOptions other = own_task("third", {"model.init_from=" + first.folder.string()});
  EXPECT_TRUE(throws([&] { hs::train(other); }, "the model has no use for bigrams.weight"));
}

TEST_P(RunControl, ASignalSavesAndTheProgramGetsItsHandlerBack) {
  const auto earlier = std::signal(SIGTERM, SIG_IGN);
  RunOptions options = own_task("run");
  options.should_stop = [](int64_t steps) { return steps == 3 && std::raise(SIGTERM) != 0; };
  const RunResult result = hs::train(options);
  EXPECT_EQ(std::signal(SIGTERM, earlier), SIG_IGN);
  EXPECT_EQ(result.signal, SIGTERM);
  EXPECT_EQ(result.steps, 4);
  EXPECT_TRUE(exists("run/checkpoints/step-4/checkpoint.json"));
  EXPECT_EQ(hs::train(own_task("next")).signal, 0);
}

TEST_P(RunControl, OnlyTheProgramThatMadeARunGoesOnWithIt) {
  const RunResult own = hs::train(own_task("run"));
  for (const char* command :
       {"train --resume run", "train --config run/config.yaml",
        "train --config tiny.yaml --resume run", "halfstep compare --config run/config.yaml"}) {
    EXPECT_EQ(shell(command), 2);
    EXPECT_THAT(text("stderr"),
                HasSubstr("train.from_program is [model, data], but this program brings []"));
  }
  EXPECT_EQ(shell("halfstep generate run"), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("of a program's own model"));

  const RunResult plain = hs::train(options_for("plain"));
  EXPECT_TRUE(throws([&] { hs::train({.resume = plain.folder, .training_data = parity_data(50)}); },
                     "but this program brings [data]"));
  EXPECT_TRUE(throws(
      [&] {
        hs::train({.overrides = {"optimizer.kind=sgd"}, .resume = plain.folder, .log = nullptr});
      },
      "holds the state of adam, but the update rule is sgd"));
}

TEST_P(RunControl, RefusesWhatItCannotHonour) {
  const auto refuses = [&](const RunOptions& options, const std::string& cause) {
    return throws([&] { hs::train(options); }, cause);
  };
  EXPECT_TRUE(refuses({}, "a run needs a config"));
  EXPECT_TRUE(refuses(own_task("run", {"data.path=book.txt"}),
                      "data.path is set, but the program brings its own data"));
  EXPECT_TRUE(refuses(own_task("run", {"data.val_fraction=0.001"}),
                      "would hold out 0 of the 203 examples"));
  EXPECT_TRUE(
      refuses(options_for("run", {"train.freeze=[block.0]"}), "the nearest that does is blocks.0"));
  EXPECT_TRUE(
      refuses(own_task("run", {"train.freeze=[table, head]"}), "leaves no parameter to train"));
  EXPECT_TRUE(
      refuses(options_for("run", {"train.freeze={a: b}"}), "must be a list of parameters' names"));
  EXPECT_TRUE(refuses(options_for("run", {"optimizer={kind: sgd, momentum: 0, nesterov: true}"}),
                      "optimizer.nesterov needs"));
  EXPECT_FALSE(exists("run/config.yaml"));

  EXPECT_EQ(shell(train("--set train.steps=1 --set optimizer.momentum=0.5")), 0);
  EXPECT_THAT(text("stderr"),
              HasSubstr("are for optimizer.kind muon or sgd, so they have no effect"));
}

TEST_P(RunControl, ADryRunSeesWhatFreezingAndTheRuleSave) {
  const auto state = [&](const std::string& key) {
    return static_cast<double>(
        dry_run(options_for("run", {"model={dim: 256, vocab_size: 4096}", key})).state_bytes);
  };
  const double adam = state("optimizer.kind=adamw");
  EXPECT_NEAR(state("optimizer.kind=sgd") / adam, 12.0 / 16, 0.01);
  EXPECT_NEAR(state("train.freeze=[tokens, blocks, head]") / adam, 4.0 / 16, 0.01);
  EXPECT_FALSE(exists("run"));
}

}  // namespace
}  // namespace hs::test
