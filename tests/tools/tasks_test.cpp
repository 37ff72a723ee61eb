// The tasks preference, tag, embed and multi-label classify. tools/task_parity.py checks them
// against the usual packages.
#include <gmock/gmock.h>

#include <numbers>

#include "run/tasks/entities.h"
#include "tests/support/task_files.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

class FurtherTaskTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    if (!IsSkipped()) write_task_files(folder());
  }

  static std::string tune(const std::string& task, const std::string& more,
                          const std::string& run = "run") {
    return "rm -rf " + run + " && train " + task_arguments(task, device()) + "--out " + run + ' ' +
           more;
  }

  static std::string use(const std::string& command) {
    return "halfstep " + command + " --precision fp32 --device " + to_string(device());
  }

  testing::AssertionResult succeeds(const std::string& command) const {
    return shell(command) == 0 ? testing::AssertionSuccess()
                               : testing::AssertionFailure() << text("stderr");
  }

  testing::AssertionResult refuses(const std::string& command, const std::string& message) const {
    if (shell(command) == 2 && text("stderr").find(message) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << text("stderr");
  }

  Json result_of(const std::string& command) const {
    EXPECT_TRUE(succeeds(use(command)));
    return Json::parse(text("stdout"));
  }

  Json ask(const std::string& model, const Json& record) const {
    write_records(folder(), "question.jsonl", {record});
    return result_of("predict " + model + " --data question.jsonl");
  }

  std::vector<double> losses(const std::string& run = "run") const {
    std::vector<double> values;
    for (const Json& line : metrics(run)) {
      if (line.contains("loss")) values.push_back(line["loss"]);
    }
    return values;
  }

  std::string log() const { return text("stdout") + text("stderr"); }
};

HS_SUITE(FurtherTasks, FurtherTaskTest, kBackends);

TEST_P(FurtherTasks, EachResumesToTheSameBitsInFullAndWithLora) {
  for (const std::string& task : kTasksWithFiles) {
    for (const std::string rank : {"0", "2"}) {
      const std::string keys =
          "--set lora.rank=" + rank + " --set train.grad_accum=2 --set train.steps=";
      ASSERT_TRUE(succeeds(tune(task, keys + "5", "whole")));
      ASSERT_TRUE(succeeds(tune(task, keys + "2") + " && train --resume run --set train.steps=5"));
      EXPECT_EQ(losses(), losses("whole")) << task;
      const std::string weights = "/checkpoints/step-5/model.safetensors";
      EXPECT_TRUE(text("run" + weights) == text("whole" + weights)) << task;
    }
  }
}

TEST_P(FurtherTasks, MicroBatchesGiveTheLossesOfTheWholeBatch) {
  for (const std::string& task : kTasksWithFiles) {
    const std::string keys = "--set train.steps=4 --set optimizer.lr=0.001 ";
    ASSERT_TRUE(succeeds(tune(task, keys + "--set data.batch_size=8", "whole")));
    ASSERT_TRUE(succeeds(tune(task, keys + "--set data.batch_size=2 --set train.grad_accum=4")));
    EXPECT_THAT(losses(), testing::Pointwise(testing::DoubleNear(1e-4), losses("whole"))) << task;
  }
}

TEST_P(FurtherTasks, TheRowsThatFillAnEpochsLastStepChangeNoLoss) {
  write_records(folder(), "regress.jsonl",
                {{{"text", "a"}, {"label", 0.5}},
                 {{"text", "bb"}, {"label", -1.5}},
                 {{"text", "ccc"}, {"label", 4}}});
  for (const std::string task : {"preference", "tag", "classify", "embed", "regress"}) {
    ASSERT_TRUE(succeeds("sed -i 4,99d " + task + ".jsonl"));
    const std::string keys =
        "--set train.steps=3 --set optimizer.lr=0.001 --set data.val_fraction=0 --set ";
    ASSERT_TRUE(succeeds(tune(task, keys + "data.batch_size=3", "exact")));
    for (const std::string step :
         {"data.batch_size=4", "data.batch_size=2 --set train.grad_accum=4"}) {
      ASSERT_TRUE(succeeds(tune(task, keys + step)));
      EXPECT_THAT(losses(), testing::Pointwise(testing::DoubleNear(1e-4), losses("exact")))
          << task << ", " << step;
    }
  }
}

TEST_P(FurtherTasks, TheRecordsFieldsChooseTheTask) {
  for (const std::string& task : kTasksWithFiles) {
    ASSERT_TRUE(succeeds(tune(task, "--set task=auto --set train.steps=1")));
    EXPECT_THAT(text("run/config.yaml"),
                HasSubstr(task == "classify" ? "task: auto" : "task: " + task));
  }
  ASSERT_TRUE(
      succeeds(tune("preference", "--set task=auto --set optimizer.lr=auto --set train.steps=1")));
  EXPECT_NEAR(metrics().at(1)["lr"], 1e-6, 1e-9);
  EXPECT_TRUE(refuses(tune("tag", "--set task=orpo"), "The nearest that is built is preference"));
  EXPECT_TRUE(refuses(tune("tag", "--set task=token_classification"), "built is tag"));
  EXPECT_TRUE(refuses(tune("preference", "--set task=tag"), "which is a language model"));
}

TEST_P(FurtherTasks, PreferencesStartAtLnTwoFromAnyModelAndAreLearned) {
  ASSERT_TRUE(succeeds(tune("preference", "--set train.steps=3 --set lora.rank=2", "adapters")));
  EXPECT_NEAR(losses("adapters")[0], std::numbers::ln2, 1e-5);
  for (const std::string start : {"", "--set model.init_from=adapters --set lora.rank=2"}) {
    ASSERT_TRUE(
        succeeds(tune("preference", "--set train.steps=10 --set model.dropout=auto " + start)));
    EXPECT_NEAR(losses()[0], std::numbers::ln2, 1e-5);
    write_records(folder(), "new.jsonl",
                  {{{"prompt", "new?"}, {"chosen", "+++"}, {"rejected", "--"}}});
    const Json report = result_of("eval run --json --data new.jsonl");
    EXPECT_EQ(report["accuracy"], 1);
    EXPECT_NEAR(report["loss"], std::log1p(std::exp(-report["margin"].get<double>())), 1e-5);
    EXPECT_NEAR(result_of("eval run --json")["margin"], metrics().back()["val_margin"], 1e-4);
    EXPECT_TRUE(ask("run --max-tokens 2", {{"prompt", "a?"}}).contains("completion"));
  }
}

TEST_P(FurtherTasks, ACheckpointKeepsTheReferenceScoresOfItsRecords) {
  ASSERT_TRUE(succeeds(tune("preference", "--set train.steps=2")));
  EXPECT_TRUE(refuses("train " + task_arguments("preference", device()) + "--out run",
                      "already holds a run"));
  EXPECT_THAT(log(), testing::Not(HasSubstr("scoring")));
  ASSERT_TRUE(
      succeeds("rm -r llama && train --resume run --set train.steps=3 && " + use("eval run")));
  write_records(folder(), "new.jsonl", {{{"prompt", "new?"}, {"chosen", "+"}, {"rejected", "-"}}});
  EXPECT_TRUE(refuses(use("eval run --data new.jsonl"),
                      "the model that the run started from is not there"));
}

TEST_P(FurtherTasks, APairThatDiffersOnlyPastTheCutIsDroppedAndCounted) {
  write_records(folder(), "preference.jsonl",
                {{{"prompt", "a"}, {"chosen", "0123456789+"}, {"rejected", "0123456789-"}},
                 {{"prompt", "a"}, {"chosen", "+"}, {"rejected", "-"}}});
  ASSERT_TRUE(succeeds(tune("preference", "--set data.seq_len=8 --set data.val_fraction=0")));
  EXPECT_THAT(log(), HasSubstr("do not differ within 8 tokens"));
  EXPECT_THAT(log(), HasSubstr("1 dropped"));
}

TEST_P(FurtherTasks, EveryFormOfAPreferenceGivesTheSameTokens) {
  folder().write("llama/chat_template.jinja",
                 "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
                 "{% if add_generation_prompt %}a:{% endif %}");
  const Json q{{"role", "user"}, {"content", "q"}};
  const Json good{{"role", "assistant"}, {"content", "good"}};
  const Json bad{{"role", "assistant"}, {"content", "bad"}};
  const auto list = [](std::vector<Json> items) { return Json(std::move(items)); };
  for (const Json& record : std::vector<Json>{
           {{"prompt", "q"}, {"chosen", "good"}, {"rejected", "bad"}},
           {{"instruction", "q"}, {"input", ""}, {"chosen", "good"}, {"rejected", "bad"}},
           {{"prompt", list({q})}, {"chosen", list({good})}, {"rejected", list({bad})}},
           {{"conversations", list({q})}, {"chosen", good}, {"rejected", bad}},
           {{"chosen", list({q, good})}, {"rejected", list({q, bad})}},
           {{"prompt", "q"},
            {"chosen", list({q, good})},
            {"rejected", list({q, bad})},
            {"messages", list({q, good})}}}) {
    write_records(folder(), "preference.jsonl", {record});
    ASSERT_TRUE(succeeds(tune("preference", "--set data.val_fraction=0 --set train.steps=0")))
        << record;
    EXPECT_THAT(log(), HasSubstr("u:q</s>a:«good</s>» | u:q</s>a:«bad</s>»")) << record;
  }
  write_records(folder(), "preference.jsonl", {{{"chosen", "a"}, {"rejected", "b"}}});
  EXPECT_TRUE(refuses(tune("preference", ""), "the record needs a \"prompt\""));
}

TEST_P(FurtherTasks, TagsStayInStepWithWordsInTheRunAndItsExports) {
  ASSERT_TRUE(
      succeeds(tune("tag", "--set train.steps=40 --set lora.rank=4 --set data.val_fraction=0")));
  EXPECT_THAT(log(), HasSubstr("X«B-X» a«O»"));
  ASSERT_TRUE(
      succeeds("halfstep export run --out merged && halfstep export run --adapter --out peft"));
  EXPECT_THAT(text("merged/config.json"), HasSubstr("BertForTokenClassification"));
  for (const char* model : {"run", "merged", "peft"}) {
    EXPECT_EQ(ask(model, {{"tokens", {"Y", "", "ccc"}}})["tags"], Json({"B-Y", "O", "O"})) << model;
    // A place counts characters, of which an ideographic space is one.
    EXPECT_EQ(ask(model, {{"text", "\u3000 X  ccc"}})["entities"],
              Json::parse(R"([{"start": 2, "end": 3, "label": "X"}])"));
  }
  EXPECT_EQ(ask("run", {{"text", ""}})["entities"], Json::array());
  // Of the words, the first has one piece, the second none, and the third four.
  write_records(folder(), "one.jsonl",
                {{{"tokens", {"Y", " ", "ccc", "d"}}, {"tags", {"B-Y", "O", "B-X", -100}}}});
  const Json report = result_of("eval merged --json --data one.jsonl");
  EXPECT_EQ(report["words"], 2);
  EXPECT_EQ(report["precision"], 1);
  EXPECT_EQ(report["recall"], 0.5);
  EXPECT_NEAR(report["f1"], 2.0 / 3, 1e-6);
  // With no entity to find and none found, seqeval gives zeros.
  write_records(folder(), "none.jsonl", {{{"tokens", {"ccc"}}, {"tags", {"O"}}}});
  const Json empty = result_of("eval merged --json --data none.jsonl");
  for (const char* name : {"precision", "recall", "f1"}) EXPECT_EQ(empty[name], 0) << name;
  write_records(folder(), "tag.jsonl", {{{"tokens", {"a"}}, {"tags", {"O", "B-X"}}}});
  EXPECT_TRUE(refuses(tune("tag", ""), "tag.jsonl:1: the record has 1 tokens and 2 tags"));
}

TEST_P(FurtherTasks, AHeadChangesBetweenTagsAndLabels) {
  ASSERT_TRUE(succeeds(tune("tag", "--set train.steps=1", "tagger")));
  ASSERT_TRUE(
      succeeds(tune("classify", "--set train.steps=1 --set model.init_from=tagger", "labeller")));
  EXPECT_EQ(ask("labeller", {{"text", "a"}})["scores"].size(), 2);
  ASSERT_TRUE(succeeds(tune("tag", "--set train.steps=1 --set model.init_from=labeller")));
  EXPECT_EQ(ask("run", {{"tokens", {"a", "b"}}})["tags"].size(), 2);
}

TEST(Entities, AreThoseOfSeqeval) {
  const std::vector<std::string> names{"O", "B-A", "I-A", "E-A", "S-A", "I-B"};
  const auto found = [&](const std::vector<int32_t>& tags) { return entities_in(tags, names); };
  using Entities = std::vector<Entity>;
  EXPECT_EQ(found({1, 2, 0, 1, 1}), (Entities{{0, 2, "A"}, {3, 4, "A"}, {4, 5, "A"}}));
  EXPECT_EQ(found({0, 2, 2, 5, 2}), (Entities{{1, 3, "A"}, {3, 4, "B"}, {4, 5, "A"}}));
  EXPECT_EQ(found({1, 3, 2, 4, 3}), (Entities{{0, 2, "A"}, {2, 3, "A"}, {3, 4, "A"}, {4, 5, "A"}}));
  EXPECT_FALSE(marks_entities({"NOUN", "VERB"}));
}

TEST_P(FurtherTasks, SeveralLabelsAreLearnedAndExported) {
  ASSERT_TRUE(succeeds(
      tune("classify", "--set train.steps=80 --set optimizer.lr=0.003 --set data.val_fraction=0")));
  ASSERT_TRUE(succeeds("halfstep export run --out merged"));
  EXPECT_THAT(text("merged/config.json"), HasSubstr("multi_label_classification"));
  EXPECT_EQ(ask("merged", {{"text", "++**d"}})["labels"], Json({"plus", "star"}));
  EXPECT_EQ(ask("run", {{"text", "e"}})["labels"], Json::array());
  // The model finds both, plus, and neither.
  folder().write("some.csv",
                 "text,label\n++**d,\"[\"\"plus\"\", \"\"star\"\"]\"\n++b,star\ne,[]\n");
  const Json report = result_of("eval merged --json --data some.csv");
  EXPECT_NEAR(report["accuracy"], 2.0 / 3, 1e-6);
  EXPECT_NEAR(report["micro_f1"], 2.0 / 3, 1e-6);
  EXPECT_EQ(report["by_label"]["recall"], Json({1, 0.5}));
}

TEST_P(FurtherTasks, AnEmbeddingIsLearnedAndItsExportGivesIt) {
  ASSERT_TRUE(succeeds(tune(
      "embed", "--set train.steps=30 --set optimizer.lr=0.003 --set data.val_path=embed.jsonl")));
  EXPECT_LT(metrics().back()["val_loss"], metrics().front()["val_loss"].get<double>() / 2);
  EXPECT_GT(metrics().back()["val_accuracy"], metrics().front()["val_accuracy"]);
  ASSERT_TRUE(succeeds("halfstep export run --out merged"));
  EXPECT_THAT(text("merged/modules.json"), HasSubstr("1_Pooling"));
  EXPECT_EQ(ask("merged", {{"text", "abc"}})["embedding"],
            ask("run", {{"text", "abc"}})["embedding"]);
}

TEST_P(FurtherTasks, NoPositiveIsItsOwnNegative) {
  const auto first_loss = [&](const std::vector<Json>& records) {
    write_records(folder(), "embed.jsonl", records);
    EXPECT_TRUE(succeeds(tune("embed",
                              "--set data.val_fraction=0 --set data.batch_size=1 --set "
                              "train='{steps: 1, grad_accum: 2}'")));
    return losses().at(0);
  };
  EXPECT_EQ(first_loss({{{"text", "a"}, {"positive", "x"}},
                        {{"text", "b"}, {"positive", "x"}, {"negative", "x"}}}),
            0);
  EXPECT_EQ(first_loss({{{"anchor", "a"}, {"positive", "x"}}, {{"query", "a"}, {"positive", "y"}}}),
            0);
  EXPECT_EQ(first_loss({{{"text", "a"}, {"positive", "b"}}, {{"text", "b"}, {"positive", "a"}}}),
            0);
  EXPECT_GT(first_loss({{{"text", "a"}, {"positive", "x"}}, {{"text", "b"}, {"positive", "y"}}}),
            0.01);
}

}  // namespace
}  // namespace hs::test
