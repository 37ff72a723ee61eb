#include <numeric>
#include <random>

#include "src/base/files.h"
#include "src/formats/token_file.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/token_files.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;

TEST(TokenFiles, AllThreeFormatsAreRead) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& bytes) {
    return ids_of(Tokens::from_token_file(folder.write("t", bytes)));
  };
  EXPECT_EQ(read(bytes_of<uint16_t>({1, 65535, 3})), (Ids{1, 65535, 3}));
  EXPECT_EQ(read(llmc_header(20240520, 1, 2) + bytes_of<uint16_t>({50256, 7})), (Ids{50256, 7}));
  EXPECT_EQ(read(llmc_header(20240801, 7, 2) + bytes_of<uint32_t>({128000, 7})), (Ids{128000, 7}));

  EXPECT_TRUE(throws([&] { read("abc"); }, "holds 16-bit ids, but this has 3 bytes"));
  EXPECT_TRUE(throws([&] { read(llmc_header(20240520, 1, 9) + "ab"); }, "promises 9 tokens"));
  EXPECT_TRUE(throws([&] { read(llmc_header(20240520, 1, 0).substr(0, 12)); }, "the file has 12"));
  EXPECT_TRUE(throws([&] { read(llmc_header(20240520, 2, 0)); }, "version 2"));
  EXPECT_TRUE(throws([&] { read(llmc_header(20240801, 7, 1) + "\xFF\xFF\xFF\xFF"); },
                     "token 4294967295 at offset 0"));
}

template <class Id>
std::string repeated(const std::vector<Id>& ids, int times) {
  std::string bytes;
  for (int i = 0; i < times; ++i) bytes += bytes_of(ids);
  return bytes;
}

TEST(TokenFiles, WideIdsWithNoHeaderAreRefused) {
  const ScratchFolder folder;
  const auto count = [&](const std::string& bytes) {
    return Tokens::from_token_file(folder.write("t.bin", bytes)).size();
  };
  for (const std::string& wide :
       {repeated<uint32_t>({128000, 9906, 1917, 11}, 500), repeated<uint32_t>({151643, 262000}, 20),
        repeated<int64_t>({128000, 9906, 1917, 11}, 500), repeated<int32_t>({7}, 99),
        repeated<int32_t>({-100, 9906, 70000}, 500), repeated<uint32_t>({0xB2260000}, 99),
        std::string(4096, '\0') + repeated<uint32_t>({5, 70000}, 999)}) {
    EXPECT_TRUE(throws([&] { count(wide); }, "seem to have 32 or 64 bits"));
  }

  std::mt19937 random{1};
  for (const uint32_t vocabulary : {2, 4, 65, 300, 50257, 65536}) {
    std::vector<uint16_t> ids(1000);
    for (uint16_t& id : ids) id = random() % vocabulary;
    EXPECT_EQ(count(bytes_of(ids)), 1000);
  }
  EXPECT_EQ(count(repeated<uint16_t>({7, 1}, 500)), 1000);
  EXPECT_EQ(count(repeated<uint16_t>({0x8B1F, 257}, 500)), 1000) << "it is no gzip file";
  EXPECT_EQ(count(repeated<uint16_t>({3001, 11}, 5000) + repeated<uint16_t>({464, 3290, 13}, 9000)),
            37000);
}

TEST(TokenFiles, AreWrittenInLlmcsFormats) {
  const ScratchFolder folder;
  const auto written = [&](int64_t vocab_size) {
    write_token_file(folder.path() / "t", Ids{65535, 2}, vocab_size);
    return read_file(folder.path() / "t");
  };
  EXPECT_EQ(written(65536), llmc_header(20240520, 1, 2) + bytes_of<uint16_t>({65535, 2}));
  EXPECT_EQ(written(65537), llmc_header(20240801, 7, 2) + bytes_of<uint32_t>({65535, 2}));
}

TEST(TokenFiles, MayBeLargerThanMemory) {
  constexpr int64_t kZeros = int64_t{1} << 35;  // a hole, which takes no room on the disk
  const ScratchFolder folder;
  const std::string path = folder.write("huge.bin", "");
  std::filesystem::resize_file(path, 2 * kZeros);
  std::ofstream{path, std::ios::binary | std::ios::app} << bytes_of<uint16_t>({5, 6, 7, 8, 9});

  const Tokens tokens = Tokens::from_token_file(path);
  ASSERT_EQ(tokens.size(), kZeros + 5);
  TokenBatches batches{
      Context{Device::cpu()}, tokens, {.batch_size = 1, .seq_len = 1 << 16, .vocab_size = 9}};
  EXPECT_EQ(batches.next().inputs.size(), 1 << 16);
  EXPECT_EQ(ids_of(tokens.slice(kZeros - 1, kZeros + 2)), (Ids{0, 5, 6}));
  Ids last(5);
  EXPECT_TRUE(throws([&] { tokens.read(kZeros, last, 9); }, "token 9 at offset 34359738372"));
}

TEST(JoinedTokens, AreReadAndSlicedAcrossTheirParts) {
  const Tokens all = Tokens::joined(
      {Tokens{{0, 1, 2}}, Tokens{}, Tokens{{9, 3}, "second"}.slice(1, 2), Tokens{{4, 5}}});
  EXPECT_EQ(ids_of(all), (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(ids_of(all.slice(1, 5).slice(1, 4)), (Ids{2, 3, 4}));
  Ids ids(4);
  EXPECT_TRUE(throws([&] { all.read(0, ids, 3); }, "second has token 3 at offset 1"));
  EXPECT_TRUE(throws([&] { all.read(3, ids); }, "not within 6 tokens"));
}

TEST(Seeking, GivesTheSameSequencesAtAnyBatchSize) {
  const Context context{Device::cpu()};
  Ids ids(50);
  std::iota(ids.begin(), ids.end(), 0);
  TokenBatches whole{context, Tokens{ids}, {.batch_size = 40, .seq_len = 4}};
  const Tensor expected = whole.next().inputs;
  TokenBatches parts{context, Tokens{ids}, {.batch_size = 3, .seq_len = 4}};
  for (const int64_t position : {31, 9, 0}) {
    parts.seek(position);
    EXPECT_EQ(parts.next().inputs.to_ints(), slice(expected, position, position + 3).to_ints());
    EXPECT_EQ(parts.position(), position + 3);
  }
}

}  // namespace
}  // namespace hs::test
