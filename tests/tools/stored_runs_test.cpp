// Runs that earlier builds wrote. Every later release must pass these with the files as they are.
#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

/// It stopped at step 4 of 8. Its metrics.jsonl goes on to the end, as its own build ran it.
struct StoredRun {
  const char* folder;
  const char* data;
  /// Its build joined each prompt to its completion, and so read two words as an unknown one.
  bool joined_words = false;
};

constexpr std::array<StoredRun, 10> kStoredRuns{{
    {"release-2/lora_run", "release-2/sounds.csv", true},
    {"release-2/bert_run", "release-2/animals.csv"},
    {"release-2/bert_lora_run", "release-2/animals.csv"},
    {"release-2/t5_run", "release-2/sounds.csv"},
    {"release-2/t5_lora_run", "release-2/sounds.csv"},
    {"format-3/granite_lora_run", "format-3/sounds.csv", true},
    {"format-3/llama_nf4_run", "format-3/sounds.csv"},
    {"format-3/qwen3_regress_run", "format-3/scores.csv"},
    {"format-3/bert_run", "format-3/animals.csv"},
    {"format-3/t5_run", "format-3/sounds.csv"},
}};

class StoredRunTest : public TrainTest {
 protected:
  /// A wrong reading is not repeated, so the copies get records that spell what the run read.
  void copy_fixtures(const StoredRun& stored) const {
    const std::string fixtures = tests_folder() / "fixtures";
    ASSERT_EQ(shell("rm -rf moved whole && cp -r '" + fixtures + "' moved"), 0);
    const std::string join =
        R"(sed -i -E '1!{s/^(.*) (\w+),/\1;\2/; s/^(\w+),(\w+) ?/\1\2;/; s/;/,/}' )";
    if (stored.joined_words) {
      ASSERT_EQ(shell(join + "moved/" + stored.data), 0);
    }
    ASSERT_EQ(shell("cp -r moved whole"), 0);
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
  for (const StoredRun& stored : kStoredRuns) {
    const std::string run = stored.folder;
    SCOPED_TRACE(run);
    copy_fixtures(stored);
    ASSERT_EQ(shell("train --resume moved/" + run + " --set device=" + to_string(device())), 0)
        << text("stderr");
    EXPECT_THAT(text("stderr"), testing::HasSubstr("checkpoints/step-4"));
    EXPECT_EQ(text("stderr").find("the data has changed") != std::string::npos,
              stored.joined_words);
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
  for (const StoredRun& stored : kStoredRuns) {
    const std::string run = stored.folder;
    SCOPED_TRACE(run);
    copy_fixtures(stored);
    const std::string folder = "whole/" + run;
    EXPECT_NEAR(loss_of(folder), metrics(folder).at(4)["val_loss"], 1e-4);
    ASSERT_EQ(shell("rm -rf exported && halfstep export " + folder + " --out exported"), 0)
        << text("stderr");
    const std::string flags = std::string{" --seq-len 16 --data whole/"} + stored.data;
    EXPECT_NEAR(loss_of("exported" + flags), loss_of(folder + flags), 1e-5);
  }
}

}  // namespace
}  // namespace hs::test
