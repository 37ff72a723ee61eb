#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include <array>
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/data/data_files.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlockBytes = 1 << 16;
// Of all token files together, so 64 MiB. Text is read through anyway, and is all hashed.
constexpr int64_t kMostTokenBlocks = 1024;
constexpr int64_t kFewestBlocks = 4;

uint64_t chained(uint64_t hash, std::string_view bytes) {
  return XXH64(bytes.data(), bytes.size(), hash);
}

/// Takes at most `most_blocks`, evenly spread from the first to the last.
void add_contents(std::array<uint64_t, 2>& hashes, const FileBytes& file, int64_t most_blocks) {
  const int64_t size = std::ssize(file.view());
  const int64_t blocks = kernels::ceil_div(size, kBlockBytes);
  const int64_t taken = std::min(blocks, most_blocks);
  for (uint64_t& hash : hashes) hash = chained(hash, std::to_string(size));
  for (int64_t i = 0; i < taken; ++i) {
    const int64_t offset = kBlockBytes * (taken == blocks ? i : i * (blocks - 1) / (taken - 1));
    const std::string_view block = file.view().substr(offset, kBlockBytes);
    file.prefetch(offset, std::ssize(block));  // or the system would read far ahead of each sample
    for (uint64_t& hash : hashes) hash = chained(hash, block);
    file.evict(offset, std::ssize(block));
  }
}

fs::path full_path(const InputFile& file) { return fs::absolute(file.path()).lexically_normal(); }

fs::path shared_folder(const std::vector<InputFile>& files) {
  fs::path folder = full_path(files.front()).parent_path();
  for (const InputFile& file : files) {
    const fs::path path = full_path(file);
    while (std::ranges::mismatch(folder, path).in1 != folder.end()) folder = folder.parent_path();
  }
  return folder;
}

}  // namespace

DataHashes hashes_of(const DataFiles& files) {
  if (files.inputs.empty()) return {};
  const fs::path root = shared_folder(files.inputs);
  const int64_t most_blocks =
      files.are_tokens ? std::max(kFewestBlocks, kMostTokenBlocks / std::ssize(files.inputs))
                       : INT64_MAX;
  std::array<uint64_t, 2> hashes{};
  auto& [contents, named] = hashes;
  for (const InputFile& file : files.inputs) {
    // A pipe's name is the shell's choice.
    if (!file.is_pipe()) named = chained(named, full_path(file).lexically_relative(root).native());
    add_contents(hashes, file.bytes(), most_blocks);
  }
  return {hex_digest(contents), hex_digest(named)};
}

}  // namespace hs
