#include <cstring>
#include <nlohmann/json.hpp>

#include "src/base/files.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/token_files.h"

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

TEST_P(Safetensors, ReadBackInEveryType) {
  const ScratchFolder folder;
  const std::vector<NamedTensor> tensors{{"a", random({3, 5})},
                                         {"b", random({}, DType::fp16)},
                                         {"c", random({7}, DType::bf16)},
                                         {"empty", random({0, 2})},
                                         {"mapped", random({1 << 21})}};
  save_safetensors(folder.path() / "x", tensors, {{"key", "value"}});
  const SafetensorsFile file{folder.path() / "x"};
  EXPECT_EQ(file.names().size(), tensors.size());
  EXPECT_EQ(file.metadata().at("key"), "value");
  for (const auto& [name, tensor] : tensors) {
    const Tensor read = file.read(context(), name);
    EXPECT_TRUE(read.dtype() == tensor.dtype() && read.shape() == tensor.shape()) << name;
    EXPECT_TRUE(same_bits(read.to_floats(), tensor.to_floats())) << name;
  }
  EXPECT_TRUE(throws([&] { file.read(context(), "d"); }, "there is no tensor d"));
}

TEST_P(Safetensors, MalformedFilesAreRefusedWithTheCause) {
  const ScratchFolder folder;
  const auto refused = [&](const std::string& bytes, const std::string& cause) {
    return throws([&] { SafetensorsFile{folder.write("x", bytes)}.read(context(), "a"); }, cause);
  };
  const auto with_entry = [](const std::string& entry) {
    const std::string header = R"({"a": {)" + entry + "}}";
    return bytes_of<uint64_t>({header.size()}) + header + "12345678";
  };
  EXPECT_TRUE(refused("abc", "too short"));
  EXPECT_TRUE(
      refused(bytes_of<uint64_t>({1ULL << 40}) + "{}", "claims a header of 1099511627776 bytes"));
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"));
  EXPECT_TRUE(refused(with_entry("oops"), "not valid JSON"));
  EXPECT_TRUE(
      refused(with_entry(R"("dtype": "F32", "shape": [3], "data_offsets": [0, 12])"), "cut off"));
  EXPECT_TRUE(refused(with_entry(R"("dtype": "F64", "shape": [1], "data_offsets": [0, 8])"),
                      "of type F64"));
  EXPECT_TRUE(refused(
      with_entry(R"("dtype": "F32", "shape": [4611686018427387906], "data_offsets": [0, 8])"),
      "has 8 bytes"));
  const std::string first_half = R"("dtype": "F32", "shape": [1], "data_offsets": [0, 4])";
  EXPECT_TRUE(refused(with_entry(first_half), "take 4 bytes, but the data has 8"));
  EXPECT_TRUE(refused(with_entry(first_half + R"(}, "b": {)" + first_half), "b starts at byte 0"));
  EXPECT_TRUE(refused(with_entry(first_half + R"(}, "a": {)" + first_half), "given twice"));
  EXPECT_TRUE(refused("PK\x03\x04" + std::string(60, '\0'), "a PyTorch file"));
}

}  // namespace
}  // namespace hs::test
