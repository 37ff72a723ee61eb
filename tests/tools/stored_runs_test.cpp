// Runs that release 2 wrote. Every later release must pass these with the files as they are.
#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

/// Each stopped at step 4 of 8. Its metrics.jsonl goes on to the end, as release 2 ran it.
constexpr std::array kStoredRuns{"lora_run", "bert_run", "bert_lora_run", "t5_run", "t5_lora_run"};

class StoredRunTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    const std::string fixture = tests_folder() / "fixtures/release-2";
    ASSERT_EQ(shell("cp -r '" + fixture + "' moved && cp -r moved whole"), 0);
  }

  double loss_of(const std::string& arguments) const {
    EXPECT_EQ(shell("halfstep eval " + arguments + " --json --precision fp32 --device " +
                    to_string(device())),
              0)
        << text("stderr");
    return Json::parse(text("stdout"))["loss"];
  }
};

HS_SUITE(StoredRuns, StoredRunTest, kBackends);

TEST_P(StoredRuns, GoOnAsTheyDid) {
  for (const std::string run : kStoredRuns) {
    SCOPED_TRACE(run);
    ASSERT_EQ(shell("train --resume moved/" + run + " --set device=" + to_string(device())), 0)
        << text("stderr");
    EXPECT_THAT(text("stderr"), testing::HasSubstr("checkpoints/step-4"));
    EXPECT_THAT(text("stderr"), testing::Not(testing::HasSubstr("the data has changed")));
    const std::vector<Json> expected = metrics("whole/" + run);
    const std::vector<Json> resumed = metrics("moved/" + run);
    ASSERT_EQ(resumed.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      for (const auto& [key, value] : expected[i].items()) {
        if (!value.is_number()) continue;
        EXPECT_NEAR(resumed[i][key], value, 1e-4) << key << " in line " << i;
      }
    }
  }
}

TEST_P(StoredRuns, ScoreAndExportAsTheyDid) {
  for (const std::string run : kStoredRuns) {
    SCOPED_TRACE(run);
    const std::string folder = "whole/" + run;
    EXPECT_NEAR(loss_of(folder), metrics(folder).at(4)["val_loss"], 1e-4);
    ASSERT_EQ(shell("halfstep export " + folder + " --out " + run), 0) << text("stderr");
    const std::string data = run.starts_with("bert") ? "animals.csv" : "sounds.csv";
    const std::string flags = " --seq-len 16 --data whole/" + data;
    EXPECT_NEAR(loss_of(run + flags), loss_of(folder + flags), 1e-5);
  }
}

}  // namespace
}  // namespace hs::test
