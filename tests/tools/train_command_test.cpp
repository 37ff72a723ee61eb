// Runs the programs themselves, as a user would.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "src/io/files.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kSmall =
    " --set 'model={vocab_size: 128, dim: 32, layers: 1, heads: 2}' --set 'data={seq_len: 16, "
    "batch_size: 8}'"
    " --set optimizer.lr=0.01 --set train.out_dir=run ";

class CommandTest : public DeviceTest {
 protected:
  /// Runs a shell command in the test's folder, with the built programs on the path.
  int shell(const std::string& command) const {
    const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
    const std::string line = "cd '" + folder_.path().string() + "' && PATH='" + programs.string() +
                             "':$PATH && { " + command + "; } >stdout 2>stderr";
    return WEXITSTATUS(std::system(line.c_str()));
  }

  static std::string train(const std::string& more, const std::string& config = "tiny.yaml") {
    return "train --config " + config + kSmall + "--set device=" + to_string(device()) +
           " --set amp.precision=" + std::string{name_of(precision())} + ' ' + more;
  }

  std::string text(const std::string& file) const { return read_file(folder_.path() / file); }
  bool exists(const std::string& file) const { return fs::exists(folder_.path() / file); }
  Json summary() const { return Json::parse(text("run/summary.json")); }

  std::vector<Json> metrics() const {
    std::vector<Json> lines;
    std::istringstream stream{text("run/metrics.jsonl")};
    for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  const ScratchFolder& folder() const { return folder_; }

 private:
  ScratchFolder folder_;
};

HS_SUITE(Train, CommandTest, kBackendsAndTypes);

TEST_P(Train, LearnsATextAndWritesTheRunsFiles) {
  std::string story;
  for (int i = 0; i < 100; ++i) story += "the quick brown fox jumps over the lazy dog. ";
  folder().write("story.txt", story);
  ASSERT_EQ(
      shell(train(
          "--set data.path=story.txt --set train.eval_every=25 --set train.checkpoint_every=30")),
      0)
      << text("stderr");

  const std::vector<Json> lines = metrics();
  ASSERT_EQ(lines.size(), 60 + 3);
  EXPECT_EQ(lines[0]["step"], 1);
  EXPECT_NEAR(lines[0]["loss"], std::log(128), 0.2);
  EXPECT_EQ(lines[0]["lr"], 0.01);
  EXPECT_EQ(lines[0]["loss_scale"], precision() == Precision::fp16 ? 65536 : 1);
  EXPECT_TRUE(lines[0].contains("grad_norm") && lines[0]["skipped"].is_boolean());
  EXPECT_EQ(lines[25], (Json{{"step", 25}, {"val_loss", lines[25].at("val_loss")}}));
  EXPECT_LT(lines.back().at("val_loss"), 0.5);

  const Json result = summary();
  EXPECT_EQ(result["device"], to_string(device()));
  EXPECT_EQ(result["precision"], name_of(precision()));
  EXPECT_EQ(result["final_loss"], lines[61]["loss"]);
  EXPECT_NEAR(result["step_ms"].get<double>() * result["tokens_per_s"].get<double>(), 128000, 1);
  EXPECT_GT(result["peak_memory_bytes"], 0);
  EXPECT_TRUE(exists("run/checkpoints/step-30/model.safetensors"));
  EXPECT_TRUE(exists("run/checkpoints/step-60/model.safetensors"));
  EXPECT_THAT(text("stdout"), HasSubstr("validation loss"));
  EXPECT_THAT(text("stderr"), testing::AllOf(HasSubstr("step 60/60"), HasSubstr("attention: "),
                                             Not(HasSubstr("\r"))));
}

HS_SUITE(TrainControl, CommandTest, kBackends);

TEST_P(TrainControl, TheWrittenConfigRepeatsTheRun) {
  ASSERT_EQ(shell(train("--set train.steps=9 --set model.dropout=0.1 --set seed=5 --set "
                        "train.deterministic=true")),
            0);
  ASSERT_EQ(shell("halfstep train --config run/config.yaml && mv runs/config-* again"), 0)
      << text("stderr");
  for (const std::string file :
       {"/metrics.jsonl", "/config.yaml", "/checkpoints/step-9/model.safetensors"}) {
    EXPECT_TRUE(text("run" + file) == text("again" + file)) << file;
  }
}

TEST_P(TrainControl, OverfitMemorizesItsBatch) {
  ASSERT_EQ(shell(train("--set train.steps=100", "overfit")), 0) << text("stderr");
  EXPECT_LT(summary()["final_loss"], 0.1);
  EXPECT_THAT(text("stderr"), Not(HasSubstr("warning")));
}

TEST_P(TrainControl, NoStepsSaveTheInitialWeights) {
  ASSERT_EQ(shell(train("--set train.steps=0 --set model.causal=false")), 0) << text("stderr");
  EXPECT_TRUE(exists("run/checkpoints/step-0/model.safetensors"));
  EXPECT_TRUE(summary()["step_ms"].is_null());
  EXPECT_THAT(text("stderr"), HasSubstr("warning: model.causal is false"));
}

TEST_P(TrainControl, AnotherRunsFolderIsNotOverwritten) {
  ASSERT_EQ(shell(train("--set train.steps=1")), 0);
  const std::string before = text("run/metrics.jsonl");
  EXPECT_EQ(shell(train("--set train.steps=2")), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("already holds a run"));
  EXPECT_EQ(text("run/metrics.jsonl"), before);
}

TEST_P(TrainControl, BadUsageExitsWithTwoAndLeavesNothing) {
  for (const char* mistake :
       {"--set model.dimm=3", "--set data.path=absent.txt", "--set device=cuda:99", "--bogus"}) {
    EXPECT_EQ(shell(train(mistake)), 2) << mistake;
    EXPECT_EQ(text("stdout"), "");
    EXPECT_FALSE(exists("run"));
  }
  EXPECT_EQ(shell("halfstep"), 2);
  EXPECT_EQ(shell("train --help"), 0);
}

TEST_P(TrainControl, DivergenceExitsWithOneAndIsLoggedAsNull) {
  EXPECT_EQ(shell(train("--set optimizer.lr=1e30")), 1);
  EXPECT_THAT(text("stderr"), HasSubstr("step 2: the gradient of tokens.weight is not finite"));
  EXPECT_TRUE(metrics().at(1)["grad_norm"].is_null());
  EXPECT_EQ(metrics().at(1)["skipped"], true);
  EXPECT_FALSE(exists("run/checkpoints"));
}

TEST_P(TrainControl, ASignalSavesTheWeights) {
  const std::string wait_for_a_step =
      "for i in $(seq 600); do [ -s run/metrics.jsonl ] && break; sleep 0.1; done";
  EXPECT_EQ(shell(train("--set train.steps=1e8 & ") + wait_for_a_step + "; kill -TERM $!; wait $!"),
            128 + SIGTERM);
  EXPECT_EQ(metrics().back()["step"], summary()["steps"]);
  EXPECT_TRUE(exists("run/checkpoints/step-" + summary()["steps"].dump() + "/model.safetensors"));
}

}  // namespace
}  // namespace hs::test
