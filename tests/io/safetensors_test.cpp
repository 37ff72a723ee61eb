#include <cstring>
#include <nlohmann/json.hpp>

#include "src/io/files.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

HS_SUITE(Safetensors, DeviceTest, kBackends);

TEST_P(Safetensors, FollowTheFormat) {
  const ScratchFolder folder;
  save_safetensors(folder.path() / "x",
                   {{"a", reshape(floats({1, -2}), {2, 1})}, {"b", floats({1}, DType::bf16)}});
  const std::string bytes = read_file(folder.path() / "x");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  EXPECT_EQ(length % 8, 0);
  EXPECT_EQ(nlohmann::json::parse(bytes.substr(8, length)), nlohmann::json::parse(R"({
      "__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
      "b": {"dtype": "BF16", "shape": [1], "data_offsets": [8, 10]}})"));
  EXPECT_EQ(bytes.substr(8 + length), std::string("\0\0\x80\x3F\0\0\0\xC0\x80\x3F", 10));
}

TEST_P(Safetensors, AFailedSaveKeepsTheOldFile) {
  const ScratchFolder folder;
  const std::string path = folder.write("x", "old");
  std::filesystem::create_symlink("/dev/full", path + ".partial");
  EXPECT_TRUE(
      throws<Error>([&] { save_safetensors(path, {{"a", floats({1})}}); }, "No space left"));
  EXPECT_EQ(read_file(path), "old");
}

}  // namespace
}  // namespace hs::test
