// Which validation is the best, stopping early, and what a classifier's validation says.
#include "run/training/best_metric.h"
#include "src/base/utf8.h"
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class BestCheckpointTest : public FolderTest {
 protected:
  /// Its validation has the opposite labels, and so gets worse as it learns.
  std::string overfit(const std::string& more, const std::string& run = "run") const {
    if (!exists("bert")) write_encoder_files(folder());
    folder().write("opposite.csv", "text,label\n++++,bad\n----,good\n");
    return fmt::format(
        "train classify.yaml --model bert --data reviews.csv --out {} --set "
        "data.val_path=opposite.csv "
        "--set data.batch_size=4 --set optimizer.lr=0.01 --set 'schedule={{kind: constant, "
        "warmup_fraction: 0}}' --set "
        "amp.precision=fp32 "
        "--set 'train={{steps: 20, eval_every: 2, deterministic: true}}' --set device={} {}",
        run, to_string(device()), more);
  }

  /// The first with the lowest figure or, for a `sign` of -1, the highest.
  int step_of_best(const std::string& key, double sign = 1) const {
    std::vector<Json> lines = metrics();
    std::erase_if(lines,
                  [&](const Json& line) { return !line.contains(key) || line["step"] == 0; });
    return std::ranges::min(
        lines, {}, [&](const Json& line) { return sign * line[key].get<double>(); })["step"];
  }
};

HS_SUITE(BestCheckpoint, BestCheckpointTest, kBackends);

TEST(BestMetric, ErrorsShouldFallAndAllElseRise) {
  const auto with = [](const std::string& name, float value) {
    return Validation{1, 1, {{name, value}}};
  };
  for (const std::string name : {"mae", "word_error", "aux_loss"})
    EXPECT_TRUE(BestMetric{name}.is_better(with(name, 1), with(name, 2))) << name;
  const BestMetric f1{"macro_f1"};
  EXPECT_TRUE(f1.is_better(with(f1.name, 0.81F), with(f1.name, 0.8F)));
  EXPECT_FALSE(f1.is_clearly_better(with(f1.name, 0.81F), with(f1.name, 0.8F)));
  EXPECT_TRUE(f1.is_clearly_better(with(f1.name, 0.9F), with(f1.name, 0.8F)));
  EXPECT_FALSE(f1.is_better(with(f1.name, 0.8F), with(f1.name, 0.8F)));
  EXPECT_FALSE(f1.is_better({1, NAN, {{f1.name, 1.0F}}}, with(f1.name, 0)));
}

TEST_P(BestCheckpoint, ItFollowsTheMetricThatIsNamed) {
  ASSERT_TRUE(works(overfit("--set train.best_metric=accuracy --set data.val_path=reviews.csv")));
  const int best = step_of_best("val_accuracy", -1);
  EXPECT_LT(best, step_of_best("val_loss"));
  EXPECT_EQ(summary()["best_step"], best);
  ASSERT_TRUE(works(
      "train --resume run --set train.steps=22 && halfstep eval run --best --json >best.json"));
  EXPECT_EQ(json_in("best.json")["model"], fmt::format("run/checkpoints/step-{}", best));

  ASSERT_TRUE(works("train --resume run --set train.steps=24 --set train.best_metric=loss"));
  EXPECT_THAT(text("stderr"), HasSubstr("train.best_metric has changed"));
  EXPECT_GE(summary()["best_step"], 24);

  EXPECT_TRUE(
      refuses(overfit("--set train.best_metric=f1", "other"), "has only accuracy, loss, macro_f1"));
  EXPECT_TRUE(refuses(
      overfit("--set train.patience=1 --set 'data={val_path: null, val_fraction: 0}'", "other"),
      "needs validation data"));
  EXPECT_FALSE(exists("other"));
}

TEST_P(BestCheckpoint, PatienceEndsARunAtTheSameStepThoughItIsResumed) {
  ASSERT_TRUE(works(overfit("--set train.patience=3 --set train.steps=99")));
  const int last = step_of_best("val_loss") + 6;
  EXPECT_THAT(text("stderr"), HasSubstr(fmt::format("stopping early at step {} of 99", last)));
  EXPECT_EQ(summary()["finished"], true);
  EXPECT_TRUE(exists(fmt::format("run/checkpoints/step-{}", last)));

  ASSERT_TRUE(
      works(overfit(fmt::format("--set train.patience=3 --set train.steps={}", last - 2), "parts") +
            " && train --resume parts --set train.steps=99 && train --resume parts"));
  EXPECT_EQ(text("parts/metrics.jsonl"), text("run/metrics.jsonl"));
  ASSERT_TRUE(works("train --resume run --set train.patience=4"));
  EXPECT_GE(summary()["steps"], last + 2);
}

TEST_P(BestCheckpoint, ACommandSaysWhenItIsClearlyBetterThanTheNewest) {
  ASSERT_TRUE(works(overfit("")));
  const std::string advice =
      fmt::format("pass --best or name run/checkpoints/step-{}\n", step_of_best("val_loss"));
  for (const std::string& command :
       {std::string{"halfstep predict run --data reviews.csv"},
        overfit("--set train.steps=0", "next") + " --set model.init_from=run"}) {
    ASSERT_TRUE(works(replace_all(command, "--model bert", "")));
    EXPECT_THAT(text("stderr"), HasSubstr(advice));
  }
  for (const std::string model : {"run --best", "run/checkpoints/step-20", "next"}) {
    ASSERT_TRUE(works("halfstep eval " + model));
    EXPECT_THAT(text("stderr"), Not(HasSubstr("--best"))) << model;
  }
}

TEST_P(BestCheckpoint, EachLabelHasItsPrecisionAndRecall) {
  write_encoder(folder(), "headed", small_bert(), {"a", "b", "c"});
  folder().write("one.csv", "text\nx\n");
  ASSERT_TRUE(works("halfstep predict headed --data one.csv --precision fp32"));
  const std::string chosen = json_in("stdout")["label"];
  const int index = chosen[0] - 'a';
  const char other = static_cast<char>('a' + ((index + 1) % 3));
  folder().write("four.csv",
                 fmt::format("text,label\nx,{0}\nx,{0}\nx,{0}\nx,{1}\n", chosen, other));
  Json expected = Json::parse(R"({"precision": [null, null, null], "recall": [null, null, null]})");
  expected["precision"][index] = 0.75;
  expected["recall"][index] = 1;
  expected["recall"][other - 'a'] = 0;
  const std::string warning =
      fmt::format("have the label \"{}\", but it is never predicted", other);

  ASSERT_TRUE(works("halfstep eval headed --data four.csv --batch 3 --json --precision fp32"));
  EXPECT_EQ(json_in("stdout")["by_label"], expected);
  EXPECT_THAT(text("stderr"), HasSubstr(warning));
  ASSERT_TRUE(works(
      "train classify.yaml --model headed --data four.csv --out run --set data.val_path=four.csv "
      "--set train.steps=0 --set amp.precision=fp32"));
  EXPECT_EQ(metrics().back()["by_label"], expected);
  EXPECT_THAT(text("stderr"),
              HasSubstr(fmt::format("\"{}\": precision 0.7500, recall 1.0000", chosen)));
  EXPECT_THAT(text("stderr"), HasSubstr(warning));
}

}  // namespace
}  // namespace hs::test
