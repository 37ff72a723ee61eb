// The token files of llm.c and nanoGPT. All are little-endian.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "src/base/files.h"

namespace hs {

struct TokenLayout {
  int64_t offset = 0;  // of the first id, in bytes
  int64_t width = 0;   // of an id, in bytes
  int64_t count = 0;
};

/// Whether the file has llm.c's header or, like nanoGPT's, which have none, is named *.bin.
bool is_token_file(const InputFile& file);

/// Throws InputError if the file's size or header is wrong.
TokenLayout token_layout(std::string_view bytes, const std::filesystem::path& path);

/// Any bytes pass for a file with no header. Throws InputError for one that seems to hold something
/// other than 16-bit ids.
void check_plausible_ids(std::string_view bytes, const std::filesystem::path& path);

/// In the narrower of llm.c's two formats that fits the vocabulary. It holds under 2^31 ids.
void write_token_file(const std::filesystem::path& path, std::span<const int32_t> ids,
                      int64_t vocab_size);

}  // namespace hs
