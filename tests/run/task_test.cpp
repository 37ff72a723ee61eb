// The task seam: a decoder that classifies, and a program's own task.
#include "halfstep/task.h"

#include <gmock/gmock.h>

#include "halfstep/run.h"
#include "src/base/require.h"
#include "tests/support/encoder_folders.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Row = std::vector<int32_t>;

class TaskTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    if (IsSkipped()) return;
    write_encoder_files(folder());
    write_encoder(folder(), "qwen",
                  {.heads = 2,
                   .kv_heads = 1,
                   .norm = NormKind::rmsnorm,
                   .activation = Activation::swiglu,
                   .position = Position::rope,
                   .bias = false,
                   .tie_embeddings = true,
                   .qk_norm = true});
  }

  std::filesystem::path at(const std::string& name) const { return folder().path() / name; }

  RunOptions tune(const std::string& model, const std::string& data, const std::string& run,
                  const std::vector<std::string>& more = {}) const {
    RunOptions options{
        .config = "finetune.yaml",
        .overrides = {"device=" + to_string(device()), "amp.precision=fp32", "optimizer.lr=0.01",
                      "data={seq_len: 40, batch_size: 4}", "train.steps=30",
                      "train.deterministic=true", "model.init_from=" + at(model).string(),
                      "data.path=" + at(data).string(), "train.out_dir=" + at(run).string()},
        .log = nullptr};
    std::ranges::copy(more, std::back_inserter(options.overrides));
    return options;
  }

  ModelOptions model_at(const std::string& name, const std::optional<Task>& task = {}) const {
    return {.folder = at(name),
            .device = device(),
            .precision = Precision::fp32,
            .task = task,
            .log = nullptr};
  }

  /// Of all the records, end to end.
  std::vector<float> predicted(const ModelOptions& model, const std::string& data,
                               const char* field, std::optional<int64_t> rows = {}) const {
    std::vector<float> all;
    for (const Prediction& one : predict(model, {.data = at(data), .batch_size = rows})) {
      std::ranges::copy(one.at<std::vector<float>>(field), std::back_inserter(all));
    }
    return all;
  }

  static auto near_to(const std::vector<float>& values) {
    return testing::Pointwise(testing::FloatNear(2e-5F), values);
  }
};

HS_SUITE(Tasks, TaskTest, kBackends);

TEST_P(Tasks, ADecoderLearnsToClassifyInFullOrWithLora) {
  for (const std::string rank : {"0", "2"}) {
    const std::string run = "run" + rank;
    const RunOptions options = tune("qwen", "reviews.csv", run, {"lora.rank=" + rank});
    EXPECT_GT(dry_run(options).flops_per_step, 0);
    const RunResult result = hs::train(options);
    EXPECT_THAT(text(run + "/config.yaml"), HasSubstr("task: classify"));
    const EvaluateResult evaluated = evaluate(model_at(run));
    EXPECT_EQ(evaluated.metrics.at("accuracy"), 1);
    EXPECT_NEAR(evaluated.loss, result.latest.value_or(Validation{}).loss, 1e-5);
    EXPECT_EQ(predict(model_at(run), {at("reviews.csv")}).back().at<std::string>("label"), "bad");

    export_model(model_at(run), {at(run + "-out")});
    EXPECT_EQ(Json::parse(text(run + "-out/config.json"))["architectures"][0],
              "Qwen3ForSequenceClassification");
    folder().write("pairs.csv", "text,text_pair\n+,---\n--,\n+,+++++++++++++++++++-\n");
    EXPECT_THAT(predicted(model_at(run + "-out"), "pairs.csv", "scores", 1),
                near_to(predicted(model_at(run), "pairs.csv", "scores")));
    EXPECT_EQ(shell("halfstep generate " + run), 2);
  }
}

TEST_P(Tasks, FractionsAreScoresWhoseErrorsAreThoseOfThePredictions) {
  std::string records = "text,text_pair,label\n";
  std::vector<double> wanted;
  for (int i = 0; i < 20; ++i) {
    wanted.push_back(i % 2 == 0 ? 3 : -1.5);
    records += "q," + std::string(1 + i, i % 2 == 0 ? '+' : '-') + ',' +
               std::to_string(wanted.back()) + '\n';
  }
  folder().write("scores.csv", records);
  for (const std::string base : {"bert", "qwen"}) {
    const std::string run = base + "-run";
    const std::string out = base + "-out";
    hs::train(tune(base, "scores.csv", run,
                   {"train.steps=60", base == "bert" ? "lora.rank=2" : "lora.rank=0"}));
    EXPECT_THAT(text(run + "/config.yaml"), HasSubstr("task: regress"));
    export_model(model_at(run), {at(out)});
    const std::vector<Prediction> scores = predict(model_at(out), {at("scores.csv")});
    double squares = 0;
    double distances = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const double error = scores.at(i).at<float>("score") - wanted[i];
      squares += error * error;
      distances += std::abs(error);
    }
    EXPECT_LT(distances / 20, 0.5);
    const EvaluateResult result =
        evaluate(model_at(run), {.data = at("scores.csv"), .batch_size = 7});
    EXPECT_NEAR(result.loss, squares / 20, 1e-5);
    EXPECT_NEAR(result.metrics.at("mae"), distances / 20, 1e-5);
  }

  // Whole numbers are scores too for a model that gives one, whose head is kept.
  folder().write("whole.csv", "text,text_pair,label\na,c,0\nb,d,1\n");
  hs::train(tune("bert-out", "whole.csv", "kept", {"train.steps=0"}));
  EXPECT_EQ(predict(model_at("kept"), {at("whole.csv")}).at(0).to_json(),
            predict(model_at("bert-out"), {at("whole.csv")}).at(0).to_json());
  for (const std::string label : {"good", "nan", "1e39", ""}) {
    folder().write("bad.csv", "text,text_pair,label\na,c,0.5\nb,d," + label + '\n');
    EXPECT_TRUE(throws([&] { evaluate(model_at("kept"), {at("bad.csv")}); },
                       "bad.csv:3: the label \"" + label + "\" is no finite number"));
  }
}

TEST_P(Tasks, ARunOfNextTokensOnLabelledTextsStaysOne) {
  hs::train(tune("qwen", "reviews.csv", "run", {"task=lm", "train.steps=2"}));
  ASSERT_EQ(shell("sed -i 's/^task:.*/task: auto/' run/config.yaml && train --resume run --set "
                  "train.steps=3"),
            0)
      << text("stderr");
  EXPECT_TRUE(evaluate(model_at("run")).counts_tokens);
  EXPECT_EQ(shell("train --resume run --set task=classify"), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("the run that is resumed"));
  EXPECT_TRUE(throws([&] { hs::train(tune("qwen", "reviews.csv", "other", {"task=clasify"})); },
                     "built is classify; the whole list is lm,"));
}

TEST_P(Tasks, ALanguageModelPredictsWhatItGenerates) {
  hs::train(tune("qwen", "pairs.csv", "run", {"train.steps=80"}));
  folder().write("asked.csv", "prompt\nccc\ndddd\n");
  const std::vector<Prediction> answers =
      predict(model_at("run"), {.data = at("asked.csv"), .sampling = {.max_tokens = 4}});
  ASSERT_EQ(
      shell("halfstep generate run --prompt dddd --temperature 0 --max-tokens 4 --precision fp32"),
      0)
      << text("stderr");
  EXPECT_EQ("dddd" + answers.at(1).at<std::string>("completion") + '\n', text("stdout"));
}

/// A head of its own puts a record's text above its other text. A frozen model scales the loss.
Task ranking(const std::filesystem::path& frozen) {
  const auto build = [frozen](const TaskModel& model) {
    const Linear head{model.parameters, "ranker", model.backbone->config().dim, 1};
    const auto score = [=](const Batch& batch) {
      return reshape(head(slice_axis(model.backbone->hidden_states(batch), 1, 0, 1)), {-1});
    };
    Objective objective{.predict = [=](const Questions& questions) {
      std::vector<Prediction> answers;
      for (const float value : score(questions.batch).to_floats())
        answers.push_back({{{"rank", std::vector{value}}}});
      return answers;
    }};
    if (!model.needs_loss) return objective;
    const auto teacher = SavedModel{frozen}.load(model.parameters / "teacher");
    (model.parameters / "teacher").freeze();
    objective.loss = [=](const Batch& batch) {
      return mul(mean(exp(sub(score(part_of(batch, 0)), score(batch)))),
                 mean(abs(teacher->hidden_states(batch))));
    };
    return objective;
  };
  const auto ask = [](const Record& record, ExampleEncoder& encoder) {
    return encoder.input(record.text("better"));
  };
  const auto encode = [ask](const Record& record, ExampleEncoder& encoder) {
    Example example = ask(record, encoder);
    example.parts = {encoder.input(record.text("worse"))};
    if (record.text("better") == record.text("worse")) encoder.warn("had no better text");
    return example;
  };
  return {.name = "rank",
          .schema = {{{.needed = {"better", "worse"}}}, {{.needed = {"better"}}}},
          .encode = encode,
          .ask = ask,
          .build = build};
}

TEST_P(Tasks, AProgramsOwnKeepsLoraResumingEvaluationPredictionAndExport) {
  std::string records = "better,worse\nsame,same\n";
  for (int i = 1; i < 20; ++i)
    records += std::string(i, '+') + ',' + std::string(21 - i, '-') + '\n';
  folder().write("ranks.csv", records);
  folder().write("asked.csv", "better\n+++\n---\n");
  const Task task = ranking(at("bert"));
  for (const std::string rank : {"0", "2"}) {
    const std::string run = "run" + rank;
    std::string warnings;
    RunOptions options = tune("bert", "ranks.csv", run, {"lora.rank=" + rank});
    options.task = task;
    options.log = [&](LogLevel, std::string_view line) { warnings += line; };
    const RunResult whole = hs::train(options);
    EXPECT_THAT(warnings, HasSubstr("ranks.csv:2, had no better text"));
    const std::vector<std::string> names =
        SafetensorsFile{whole.checkpoint / "model.safetensors"}.names();
    EXPECT_THAT(names, testing::Contains("ranker.weight"));
    EXPECT_THAT(names, testing::Each(Not(HasSubstr("teacher"))));
    EXPECT_EQ(std::ranges::count(names, "tokens.weight"), rank == "0" ? 1 : 0);

    options.overrides.push_back("train.out_dir=" + at(run + "-stopped").string());
    options.should_stop = [](int64_t steps) { return steps == 7; };
    const RunResult resumed =
        hs::train({.resume = hs::train(options).folder, .task = task, .log = nullptr});
    EXPECT_TRUE(read_file(resumed.checkpoint / "model.safetensors") ==
                read_file(whole.checkpoint / "model.safetensors"));

    EXPECT_NEAR(evaluate(model_at(run, task)).loss, whole.latest.value_or(Validation{}).loss, 1e-5);
    const std::vector<float> ranks = predicted(model_at(run, task), "asked.csv", "rank");
    EXPECT_GT(ranks.at(0), ranks.at(1) + 1);
    ASSERT_EQ(shell(concatenate("halfstep export ", run, " --out ", run, "-out")), 0)
        << text("stderr");
    EXPECT_THAT(SafetensorsFile{at(run + "-out/head.safetensors")}.names(),
                ElementsAre("ranker.bias", "ranker.weight"));
    EXPECT_THAT(predicted(model_at(run + "-out", task), "asked.csv", "rank"), near_to(ranks));
  }

  RunOptions again = tune("run2-out", "ranks.csv", "again", {"train.steps=0"});
  again.task = task;
  hs::train(again);
  EXPECT_EQ(predicted(model_at("again", task), "asked.csv", "rank"),
            predicted(model_at("run2-out", task), "asked.csv", "rank"));
  EXPECT_TRUE(throws([&] { predict(model_at("bert", task), {at("asked.csv")}); },
                     "it has no tensor ranker.weight"));
  EXPECT_TRUE(throws([&] { evaluate(model_at("run0")); }, "a program's own task"));
  EXPECT_TRUE(
      throws([&] { hs::train({.resume = at("run0")}); }, "is [task], but this program brings []"));
}

TEST_P(Tasks, ABuiltInOneCanBeChangedAndItsMistakesAreNamed) {
  const auto refuses = [&](const std::function<void(Example&)>& spoil, const char* cause) {
    RunOptions options = tune("bert", "reviews.csv", "run");
    options.task = task_named("classify");
    options.task->encode = [&, encode = options.task->encode](const Record& record,
                                                              ExampleEncoder& encoder) {
      Example example = encode(record, encoder);
      if (record.line() == 3) spoil(example);
      return example;
    };
    return throws([&] { hs::train(options); }, cause);
  };
  EXPECT_TRUE(
      refuses([](Example& e) { e.ids.resize(41); }, "reviews.csv:3: Example: it has 41 ids"));
  EXPECT_TRUE(refuses([](Example& e) { e.ids[0] = 258; }, "the model's vocabulary has only 258"));
  EXPECT_TRUE(refuses([](Example& e) { e.targets = {1}; }, "must be one for each"));
  EXPECT_TRUE(refuses([](Example& e) { e.label.reset(); }, "only if the others do"));
}

TEST(PadBatch, PadsEveryMemberAndPartAlike) {
  constexpr int32_t kNone = kIgnoredTarget;
  TransformerConfig config = small_bert();
  config.max_seq_len = 3;
  const std::vector<Example> examples{
      {.ids = {5, 6},
       .token_types = {0, 1},
       .targets = {1, 2},
       .values = {0.5F},
       .parts = {{.ids = {7, 8, 9}}}},
      {.ids = {4}, .targets = {0}, .values = {1, 2}, .parts = {{.ids = {3}}}}};
  const Batch batch = pad_batch(Context{Device::cpu()}, examples, config);
  EXPECT_EQ(batch.inputs.to_ints(), (Row{5, 6, 0, 4, 0, 0}));
  EXPECT_EQ(batch.targets.to_ints(), (Row{1, 2, kNone, 0, kNone, kNone}));
  EXPECT_EQ(batch.at("lengths").to_ints(), (Row{2, 1}));
  EXPECT_EQ(batch.at("token_types").to_ints(), (Row{0, 1, 0, 0, 0, 0}));
  EXPECT_THAT(batch.at("values").to_floats(), ElementsAre(0.5F, 0, 1, 2));
  const Batch part = part_of(batch, 0);
  EXPECT_EQ(part.inputs.to_ints(), (Row{7, 8, 9, 3, 0, 0}));
  EXPECT_EQ(part.at("lengths").to_ints(), (Row{3, 1}));
  EXPECT_FALSE(part.targets);
}

TEST(Predictions, AreLinesOfJson) {
  const Prediction entity{{{"start", int64_t{3}}, {"label", "a \"b\""}}};
  const Prediction prediction{{{"score", 0.1F}, {"entities", std::vector{entity}}}};
  EXPECT_EQ(prediction.to_json(), R"({"score":0.1,"entities":[{"start":3,"label":"a \"b\""}]})");
  EXPECT_TRUE(throws([&] { prediction.at<std::string>("score"); }, "no field score"));
}

}  // namespace
}  // namespace hs::test
