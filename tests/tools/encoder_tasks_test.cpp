#include <gmock/gmock.h>

#include <set>

#include "run/data/labels.h"
#include "run/data/padded_rows.h"
#include "tests/support/encoder_folders.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Names = std::vector<std::string>;

class EncoderTaskTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    if (!IsSkipped()) write_encoder_files(folder());
  }

  static std::string tune(const std::string& config, const std::string& model,
                          const std::string& data, const std::string& more) {
    return "train --config " + config + " --set model.init_from=" + model +
           " --set data.path=" + data +
           " --set data.batch_size=4 --set optimizer.lr=0.01 --set amp.precision=fp32" +
           " --set train.deterministic=true --set train.out_dir=run --set device=" +
           to_string(device()) + ' ' + more;
  }
  static std::string classify(const std::string& more = "") {
    return tune("classify.yaml", "bert", "reviews.csv", more);
  }
  static std::string seq2seq(const std::string& more = "") {
    return tune("seq2seq.yaml", "t5", "pairs.csv", more);
  }

  static std::string use(const std::string& command) {
    return "halfstep " + command + " --precision fp32 --device " + to_string(device());
  }

  std::vector<Json> predict(const std::string& arguments) const {
    EXPECT_EQ(shell(use("predict " + arguments)), 0) << text("stderr");
    std::vector<Json> lines;
    std::istringstream stream{text("stdout")};
    for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  Json evaluate(const std::string& arguments) const {
    EXPECT_EQ(shell(use("eval --json " + arguments)), 0) << text("stderr");
    return Json::parse(text("stdout"));
  }

  testing::AssertionResult refuses(const std::string& command, const std::string& message) const {
    if (shell(command) == 2 && text("stderr").find(message) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << text("stderr");
  }

  static void expect_same(const std::vector<Json>& lines, const std::vector<Json>& others,
                          const char* key) {
    ASSERT_EQ(lines.size(), others.size());
    for (size_t i = 0; i < lines.size(); ++i) {
      EXPECT_THAT(
          lines[i][key].get<std::vector<double>>(),
          testing::Pointwise(testing::DoubleNear(2e-5), others[i][key].get<std::vector<double>>()));
    }
  }
};

HS_SUITE(EncoderTasks, EncoderTaskTest, kBackends);

TEST_P(EncoderTasks, AClassifierLearnsAndItsLabelsTravelWithIt) {
  ASSERT_EQ(shell(classify("--set train.steps=25")), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("new, with random weights: pooler, classifier"));
  EXPECT_THAT(text("stderr"), Not(HasSubstr("warning: no record")));
  EXPECT_EQ(metrics().back()["val_accuracy"], 1);
  EXPECT_EQ(metrics().back()["val_macro_f1"], 1);
  const Json own = evaluate("run --best");
  EXPECT_EQ(own["records"], 2);
  EXPECT_NEAR(own["loss"], metrics().back()["val_loss"], 1e-6);

  const std::vector<Json> lines = predict("run --data reviews.csv");
  ASSERT_EQ(lines.size(), 20);
  for (size_t i = 0; i < 20; ++i) EXPECT_EQ(lines[i]["label"], i < 10 ? "good" : "bad");
  EXPECT_GT(lines[0]["scores"][1], 0.5);
  ASSERT_EQ(shell("halfstep export run --out exported"), 0) << text("stderr");
  EXPECT_EQ(Json::parse(text("exported/config.json"))["id2label"]["1"], "good");
  expect_same(predict("exported --data reviews.csv --batch 1"), lines, "scores");
}

TEST_P(EncoderTasks, AccuracyAndMacroF1AreThoseOfThePredictions) {
  write_encoder(folder(), "headed", small_bert(), {"a", "b", "c", "unused"});
  folder().write("one.csv", "text\nx\n");
  const std::string chosen = predict("headed --data one.csv").at(0)["label"];
  const std::string other = chosen == "a" ? "b" : "a";
  folder().write("four.csv",
                 "text,label\nx," + chosen + "\nx," + chosen + "\nx," + chosen + "\nx," + other);
  const Json result = evaluate("headed --data four.csv --batch 3");
  EXPECT_EQ(result["accuracy"], 0.75);
  EXPECT_NEAR(result["macro_f1"], (6.0 / 7 + 0) / 2, 1e-6);
}

TEST_P(EncoderTasks, AHeadIsKeptForItsOwnLabelsAndReplacedForOthers) {
  write_encoder(folder(), "headed", small_bert(), {"NEGATIVE", "POSITIVE"});
  folder().write("own.csv", "text,label\na,1\nb,negative\nc,0.0\n");
  const std::vector<Json> before = predict("headed --data own.csv");
  ASSERT_EQ(shell(tune("classify.yaml", "headed", "own.csv", "--set train.steps=0")), 0)
      << text("stderr");
  expect_same(predict("run --data own.csv"), before, "scores");
  EXPECT_TRUE(refuses(use("eval run --data reviews.csv"),
                      "reviews.csv:2: the label \"good\" is none of the model's"));

  folder().write("odd.jsonl",
                 R"({"text": "a", "label": "né \"x\"\n{y}"} {"text": "b", "label": true})");
  folder().write("late.jsonl", R"({"text": "a", "label": "zebra"})");
  ASSERT_EQ(shell("mv run first && " +
                  tune("classify.yaml", "first", "odd.jsonl", "--set data.val_path=late.jsonl")),
            0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("classifier is replaced by a new one"));
  EXPECT_THAT(text("stderr"), HasSubstr("no record to train on has the label \"zebra\""));
  EXPECT_THAT(SavedModel{folder().path() / "run"}.labels(),
              ElementsAre("né \"x\"\n{y}", "true", "zebra"));
}

TEST_P(EncoderTasks, EmbeddingsLeaveOutPaddingAndLongOrEmptyTextsAreReported) {
  folder().write("texts.jsonl",
                 R"({"text": ""} {"text": "a", "text_pair": "b"} {"text": "ab"} {"text": ")" +
                     std::string(600, 'z') + "\"}");
  for (const std::string model : {"t5", "bert"}) {
    const std::vector<Json> alone = predict(model + " --embed --data texts.jsonl --batch 1");
    ASSERT_EQ(alone.at(3)["embedding"].size(), 32);
    expect_same(predict(model + " --embed --data texts.jsonl"), alone, "embedding");
  }
  EXPECT_THAT(text("stderr"),
              HasSubstr("cut short to 40 tokens, which is all that the model takes"));
  EXPECT_THAT(text("stderr"), HasSubstr("had an empty text"));
}

TEST_P(EncoderTasks, AnEmptyCellGetsItsLineOfOutputAndEmptyRowsAtTheEndDoNot) {
  folder().write("column.csv", "\"\"\ntext\na\n\"\"\n\n \nb\n");
  folder().write("table.csv", "Texts\nid;Text\n1;a\n2;\n3;b\n;\n\"\"\n");
  const std::vector<Json> lines = predict("bert --embed --data column.csv");
  EXPECT_EQ(lines.size(), 3);
  expect_same(predict("bert --embed --data table.csv"), lines, "embedding");
}

TEST_P(EncoderTasks, AT5LearnsToAnswerAndShowsSamples) {
  ASSERT_EQ(shell(seq2seq("--set train.steps=40 --set data.split=tail --set model.dropout=0 --set "
                          "train.sample_prompts=dddd")),
            0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("dddd «bark»"));
  EXPECT_EQ(evaluate("run")["tokens"], 11);
  folder().write("asked.csv", "question\nddddddddddddddddd\nccc\n");
  ASSERT_EQ(shell("halfstep export run --out exported"), 0) << text("stderr");
  EXPECT_THAT(predict("exported --data asked.csv --field prompt=question"),
              ElementsAre(Json{{"line", 2}, {"completion", "bark"}, {"finished", true}},
                          Json{{"line", 3}, {"completion", "miaow"}, {"finished", true}}));
  ASSERT_EQ(shell(use("generate run --prompt cc --temperature 0")), 0) << text("stderr");
  EXPECT_EQ(text("stdout"), "miaow\n");
  folder().write("cut.csv", "prompt,completion\ncc,miaowmiaow\ndd,bark\n");
  EXPECT_EQ(evaluate("run --generate --data cut.csv --seq-len 5")["exact_match"], 0.5);
}

TEST_P(EncoderTasks, AResumedRunEndsWithTheSameBits) {
  const std::string keys =
      "--set train.steps=8 --set train.checkpoint_every=3 --set train.keep_checkpoints=0";
  for (const std::string& command : {classify(keys + " --set lora.rank=2"), seq2seq(keys)}) {
    ASSERT_EQ(shell("rm -rf run whole && " + command +
                    " && cp -r run whole && rm -r run/checkpoints/step-[68] && train --resume run"),
              0)
        << text("stderr");
    EXPECT_THAT(text("stderr"), Not(HasSubstr("other settings")));
    const std::string weights = "/checkpoints/step-8/model.safetensors";
    EXPECT_TRUE(text("run" + weights) == text("whole" + weights));
  }
}

TEST_P(EncoderTasks, LoraTrainsAndKeepsTheHeadToo) {
  ASSERT_EQ(
      shell(classify("--set lora.rank=2 --set 'lora.targets=[query, value]' --set train.steps=25")),
      0)
      << text("stderr");
  EXPECT_EQ(
      SafetensorsFile{folder().path() / "run/checkpoints/step-25/model.safetensors"}.names().size(),
      8);
  EXPECT_NEAR(evaluate("run")["loss"], metrics().back()["val_loss"], 1e-5);
  ASSERT_EQ(shell("halfstep export run --adapter --out adapter"), 0) << text("stderr");
  const Json config = Json::parse(text("adapter/adapter_config.json"));
  EXPECT_EQ(config["task_type"], "SEQ_CLS");
  EXPECT_EQ(config["modules_to_save"], Json::array({"classifier", "pooler"}));
  EXPECT_EQ(config["target_modules"][0], "bert.encoder.layer.0.attention.self.query");
}

TEST_P(EncoderTasks, CompareTimesBatchesOfOneShape) {
  const std::string keys =
      classify("--set train.steps=2 --seconds 0").substr(std::string{"train"}.size());
  for (const char* mode : {"", " --forward-only"}) {
    ASSERT_EQ(shell("halfstep compare" + keys + mode), 0) << text("stderr");
    EXPECT_THAT(text("stdout"), HasSubstr("batches of 4 x 32"));
  }
}

TEST_P(EncoderTasks, WhatDoesNotFitTheModelIsRefused) {
  EXPECT_TRUE(refuses("train --config classify.yaml", "model.init_from must name the BERT"));
  EXPECT_TRUE(
      refuses(tune("classify.yaml", "t5", "pairs.csv", ""), "which is a T5, for the task seq2seq"));
  EXPECT_TRUE(refuses(seq2seq("--set data.path=reviews.csv"),
                      R"(has "text", "label", but needs "prompt" with "completion")"));
  EXPECT_TRUE(
      refuses(seq2seq("--set data.fields.label=x"), "\"label\" is not one of prompt, completion"));
  EXPECT_TRUE(
      refuses(classify("--set data.fields.text_pair=second"), "\"second\", which no record has"));
  EXPECT_TRUE(refuses(use("predict bert --data reviews.csv"), "no head that chooses one label"));
  EXPECT_TRUE(refuses(use("generate bert"), "it writes no text"));
  EXPECT_TRUE(refuses(use("chat t5"), "it cannot chat"));
}

TEST_P(EncoderTasks, LabelsThatMakeNoClassesAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("a")", "every record has the label \"a\""},
      {R"(" ")", "bad.jsonl:2: the label is empty"},
      {"[0, 1, 0]", "has 0 twice; list the names or the indices"}};
  for (const auto& [label, message] : cases) {
    folder().write(
        "bad.jsonl",
        "{\"text\": \"x\", \"label\": \"a\"}\n{\"text\": \"y\", \"label\": " + label + '}');
    EXPECT_TRUE(refuses(classify("--set data.path=bad.jsonl"), message));
  }
}

Names chosen_for(const Names& cells, const Names& own = {}) {
  SeenLabels seen;
  for (const std::string& cell : cells) seen.add(cell, "here");
  return seen.choose(own, [](LogLevel, std::string_view) {});
}

TEST(Labels, AreInOrderHoweverTheyAreTyped) {
  EXPECT_THAT(chosen_for({"10", "2.0", " 2", "-1"}), ElementsAre("2", "10"));
  EXPECT_THAT(chosen_for({"10", "2", "-1", "-2"}), ElementsAre("-2", "-1", "2", "10"));
  EXPECT_THAT(chosen_for({"spam ", "Ham", "ham"}), ElementsAre("Ham", "spam"));
  EXPECT_THAT(chosen_for({"1", "0"}, {"no", "yes", "maybe"}), ElementsAre("no", "yes", "maybe"));
  EXPECT_THAT(chosen_for({"0", "1"}, {"1", "2"}), ElementsAre("0", "1"));
  EXPECT_THAT(chosen_for({"1", "2"}, {"no", "yes"}), ElementsAre("1", "2"));
  EXPECT_TRUE(throws([] { chosen_for({"1", "3.8"}); }, "\"3.8\" is no whole number"));
}

TEST(ExampleBatches, GiveNoPositionToAPaddingTokenInRobertasText) {
  const PaddedExamples examples{
      {Example{.ids = {0, 7, 1, 8, 2}}}, small_bert(BertConfig::Variant::roberta), 5};
  const Batch batch =
      examples.batch(Context{Device::cpu()}, std::array<int64_t, 1>{}, examples.widest());
  EXPECT_THAT(batch.at("positions").to_ints(), ElementsAre(2, 3, 1, 4, 5));
}

TEST(ExampleBatches, TakeEachRecordOnceAnEpochInFewShapesWithLittlePadding) {
  std::vector<Example> records;
  records.reserve(1001);
  for (int32_t i = 0; i < 1001; ++i)
    records.push_back({.ids = std::vector(5 + (i * 37 % 200), 1), .label = i});
  const auto examples = std::make_shared<PaddedExamples>(records, small_bert(), 512);
  Config config;
  config.data.batch_size = 7;
  config.data.span_epochs = true;
  EXPECT_GT(first_epoch_fill(examples, config, Shapes::few), 0.8);
  EXPECT_LT(first_epoch_fill(examples, config, Shapes::one), 0.5);

  const Context host{Device::cpu()};
  const auto batches = training_batches(padded_rows(examples, Shapes::few), config)(host, 8);
  std::vector<int32_t> taken;
  std::set<int64_t> lengths;
  while (taken.size() < 2 * records.size()) {
    const Batch batch = batches(std::ssize(taken));
    std::ranges::copy(batch.targets.to_ints(), std::back_inserter(taken));
    lengths.insert(batch.inputs.dim(1));
  }
  EXPECT_EQ(std::set(taken.begin(), taken.begin() + 1001).size(), 1001);
  EXPECT_EQ(std::set(taken.begin() + 1001, taken.begin() + 2002).size(), 1001);
  EXPECT_LE(lengths.size(), 8);

  const auto resumed = training_batches(padded_rows(examples, Shapes::few), config)(host, 8);
  EXPECT_EQ(resumed(1200).targets.to_ints(),
            std::vector(taken.begin() + 1200, taken.begin() + 1208));
}

}  // namespace
}  // namespace hs::test
