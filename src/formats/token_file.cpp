#include "src/formats/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "src/base/files.h"
#include "src/base/require.h"
#include "src/formats/other_formats.h"

namespace hs {
namespace {

struct Header {
  int32_t magic = 0;
  int32_t version = 0;
  int32_t count = 0;
  std::array<int32_t, 253> unused{};
};

struct Format {
  int32_t magic;
  int32_t version;
  int64_t width;
};

constexpr std::array kFormats{Format{20240520, 1, 2}, Format{20240801, 7, 4}};

const Format* format_of(int32_t magic) {
  const auto found = std::ranges::find(kFormats, magic, &Format::magic);
  return found != kFormats.end() ? &*found : nullptr;
}

/// Whether the start, read as 16-bit ids, has only zeros at the odd places but not at the even
/// ones.
bool has_wide_ids(std::string_view bytes) {
  std::array<uint32_t, 256> words{};
  if (bytes.copy(reinterpret_cast<char*>(words.data()), sizeof words) < sizeof words) return false;
  return std::ranges::max(words) <= UINT16_MAX &&
         std::ranges::count(words, 0U) <= std::ssize(words) * 3 / 4;
}

}  // namespace

bool is_token_file(const std::filesystem::path& path) {
  if (path.extension() == ".bin") return true;
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(path, unknown))
    return false;  // a peek would eat from a pipe
  int32_t magic = 0;
  std::ifstream{path, std::ios::binary}.read(reinterpret_cast<char*>(&magic), sizeof magic);
  return format_of(magic) != nullptr;
}

TokenLayout token_layout(std::string_view bytes, const std::filesystem::path& path) {
  const int64_t size = std::ssize(bytes);
  Header header;
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  const Format* format = format_of(header.magic);
  if (!format) {
    refuse_other_formats(bytes, path.native(), "a token file");
    require(!format_of(static_cast<int32_t>(__builtin_bswap32(header.magic))), path.native(),
            "this token file is big-endian, but must be little-endian");
    require(!has_wide_ids(bytes), path.native(),
            "every second id is 0, so these seem to have 32 or 64 bits; ",
            "with no header, a token file holds 16-bit ids");
    require(size % 2 == 0, path.native(),
            "with no header, a token file holds 16-bit ids, but this has ", size, " bytes");
    return {.width = 2, .count = size / 2};
  }
  require(header.version == format->version, path.native(), "this is version ", header.version,
          " of llm.c's format ", header.magic, ", but only version ", format->version, " is known");
  const TokenLayout layout{sizeof header, format->width, header.count};
  const int64_t expected = layout.offset + layout.width * layout.count;
  require(layout.count >= 0 && size == expected, path.native(), "the header promises ",
          layout.count, " tokens in ", expected, " bytes, but the file has ", size);
  return layout;
}

void write_token_file(const std::filesystem::path& path, std::span<const int32_t> ids,
                      int64_t vocab_size) {
  const Format& format = kFormats[vocab_size <= 1 << 16 ? 0 : 1];
  const Header header{format.magic, format.version, static_cast<int32_t>(ids.size())};
  std::string bytes(ids.size() * format.width, '\0');
  for (size_t i = 0; i < ids.size(); ++i) {
    std::memcpy(&bytes[i * format.width], &ids[i], format.width);
  }
  write_whole_file(path, [&](OutputFile& file) {
    file.write({reinterpret_cast<const char*>(&header), sizeof header});
    file.write(bytes);
  });
}

}  // namespace hs
