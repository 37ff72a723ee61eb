#include "src/formats/checkpoint.h"

#include "run/logs/metrics_log.h"
#include "src/base/files.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

class Checkpoints : public testing::Test {
 protected:
  void save(int64_t step, const std::string& text) const {
    Checkpoint::write(checkpoint_path(run.path(), step),
                      [&](const fs::path& folder) { write_whole_file(folder / "data", text); });
  }

  std::string newest() {
    const auto checkpoint = newest_whole_checkpoint(
        run.path(), [this](LogLevel, std::string_view line) { log += line; });
    return checkpoint ? read_file(checkpoint->file("data")) : "none";
  }

  ScratchFolder run;
  std::string log;
};

TEST_F(Checkpoints, TheNewestGoesByNumberAndCanBeReplaced) {
  EXPECT_EQ(newest(), "none");
  save(9, "nine");
  save(10, "ten");
  run.write("checkpoints/step-11.copy/data", "not one");
  EXPECT_EQ(newest(), "ten");
  save(10, "again");
  EXPECT_EQ(newest(), "again");
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator{checkpoints_of(run.path())}), 3);
}

TEST_F(Checkpoints, AFailedWriteLeavesTheOldOne) {
  save(1, "old");
  const auto fail = [](const fs::path& folder) {
    write_whole_file(folder / "data", "new");
    throw Error{"disk full"};
  };
  EXPECT_TRUE(
      throws<Error>([&] { Checkpoint::write(checkpoint_path(run.path(), 1), fail); }, "disk full"));
  EXPECT_EQ(newest(), "old");
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator{checkpoints_of(run.path())}), 1);
}

TEST_F(Checkpoints, DamagedOnesArePassedOverUntilNoneIsLeft) {
  for (const int64_t step : {1, 2, 3, 4}) save(step, "good " + std::to_string(step));
  run.write("checkpoints/step-4/data", "good 5");
  run.write("checkpoints/step-3/checkpoint.json", "{\"format\": 1, ");
  fs::remove(run.path() / "checkpoints/step-2/data");
  EXPECT_EQ(newest(), "good 1");
  EXPECT_NE(log.find("step-4/data: it is damaged"), std::string::npos) << log;
  run.write("checkpoints/step-1/data", "");
  EXPECT_TRUE(throws([&] { newest(); }, "no checkpoint is whole"));
}

TEST_F(Checkpoints, ALaterFormatIsNotTakenForDamage) {
  save(1, "one");
  run.write("checkpoints/step-2/checkpoint.json", "{\"format\": 4}");
  EXPECT_TRUE(throws([&] { newest(); }, "is of format 4"));
}

TEST_F(Checkpoints, MetricsAreCutBackToOne) {
  const std::string kept =
      "{\"step\":1,\"loss\":1}\n{\"step\":1,\"val_loss\":1}\n{\"step\":2,\"loss\":1}\n";
  for (const char* dropped :
       {"{\"step\":2,\"val_loss\":1}\n", "{\"step\":3,\"loss\":1}\n", "{\"st"}) {
    run.write("metrics.jsonl", kept + dropped);
    MetricsLog{run.path(), {.step = 2, .latest = Validation{1, 1}}}.add(Validation{2, 0.5F});
    EXPECT_EQ(read_file(run.path() / "metrics.jsonl"), kept + "{\"step\":2,\"val_loss\":0.5}\n");
  }
}

TEST(NewFolders, AreFilledInPlaceAfterAKilledAttempt) {
  const ScratchFolder folder;
  folder.write(".unfinished/stale", "of a process that was killed");
  const FolderLock open_before{folder.path()};
  write_new_folder(folder.path(), [&](const fs::path& staging) {
    write_whole_file(staging / "new", "text");
    EXPECT_TRUE(throws([&] { write_new_folder(folder.path(), [](const fs::path&) {}); }, "in use"));
  });
  EXPECT_EQ(read_file(folder.path() / "new"), "text");
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator{folder.path()}), 1);
  EXPECT_TRUE(throws([&] { FolderLock{folder.path()}; }, "in use")) << "it is the same folder";
}

}  // namespace
}  // namespace hs::test
