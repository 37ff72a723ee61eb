#include <algorithm>
#include <random>

#include "tests/fuzz/targets.h"
#include "tests/support/command_test.h"

namespace hs::test {
namespace {

std::vector<std::filesystem::path> seed_files() {
  std::vector<std::filesystem::path> seeds;
  for (const char* folder :
       {"fixtures/format-1", "fixtures/format-2", "fixtures/release-2/t5_run", "fuzz/seeds"}) {
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator{tests_folder() / folder}) {
      if (entry.is_regular_file()) seeds.push_back(entry);
    }
  }
  std::ranges::sort(seeds);
  return seeds;
}

TEST(Parsers, TakeOrRefuseEverySeedWholeCutOffAndChanged) {
  const std::vector<std::filesystem::path> seeds = seed_files();
  ASSERT_GE(seeds.size(), 15);
  std::mt19937 random{1};
  for (const auto& [name, target] : fuzz_targets()) {
    const ScratchFolder folder;
    for (const std::filesystem::path& seed : seeds) {
      for (int round = 0; round < 8; ++round) {
        std::string bytes = read_file(seed);
        const size_t at = random() % bytes.size();
        if (round % 4 == 1) bytes.resize(at);
        if (round > 1 && at < bytes.size())
          bytes[at] = static_cast<char>(round % 2 == 0 ? random() : '0' + random() % 10);
        EXPECT_NO_THROW(target(bytes, folder.path())) << name << ' ' << seed << ' ' << round;
      }
    }
  }
}

}  // namespace
}  // namespace hs::test
