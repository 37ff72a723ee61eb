#include "src/formats/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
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

int32_t magic_of(std::string_view bytes) {
  int32_t magic = 0;
  bytes.copy(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic;
}

using IdPair = std::array<uint16_t, 2>;

/// From all over the file, since one passage may well alternate, as a list of numbers does.
std::vector<IdPair> sample_pairs(std::string_view bytes) {
  constexpr size_t kPlaces = 16;
  constexpr size_t kPairsAtEach = 1024;
  const size_t pairs = bytes.size() / sizeof(IdPair);
  std::vector<IdPair> sample;
  for (size_t place = 0; place < kPlaces; ++place) {
    const size_t first = pairs * place / kPlaces;
    const size_t end = std::min(first + kPairsAtEach, pairs * (place + 1) / kPlaces);
    for (size_t i = first; i < end; ++i) {
      std::memcpy(sample.emplace_back().data(), &bytes[i * sizeof(IdPair)], sizeof(IdPair));
    }
  }
  return sample;
}

/// In real 16-bit ids the even and the odd places are alike. In wider ones, every id at the place
/// `high` is the upper half of another, and so is small.
bool are_halves_of_wide_ids(const std::vector<IdPair>& pairs, size_t high) {
  constexpr size_t kFewestPairs = 16;
  int largest_high = 0;
  int largest_low = 0;
  for (const IdPair& pair : pairs) {
    if (pair[high] == UINT16_MAX) continue;  // as in the -100 that marks a token to ignore
    largest_high = std::max<int>(largest_high, pair[high]);
    largest_low = std::max<int>(largest_low, pair[1 - high]);
  }
  const auto exceeds = [&](const IdPair& pair) { return pair[1 - high] > largest_high; };
  const bool is_small_alphabet = largest_high > 0 && largest_low <= UINT8_MAX;
  return pairs.size() >= kFewestPairs && largest_high < limits::kVocabulary >> 16 &&
         !is_small_alphabet && 4 * std::ranges::count_if(pairs, exceeds) >= std::ssize(pairs);
}

/// Low ids are the commonest, and their upper byte is a control character.
bool reads_as_text(std::string_view bytes) {
  constexpr size_t kFewestBytes = 256;
  if (bytes.size() < kFewestBytes) return false;
  for (std::string_view rest = bytes.substr(0, 4096); !rest.empty();) {
    const auto [kind, size, code] = first_unit(rest);
    const bool is_control = code < ' ' && code != '\t' && code != '\n' && code != '\r';
    if (kind != Utf8Unit::Kind::unfinished && is_control) return false;  // an invalid one's is 0
    rest.remove_prefix(size);
  }
  return true;
}

}  // namespace

bool is_token_file(const InputFile& file) {
  if (file.path().extension() == ".bin") return true;
  if (file.is_pipe()) return format_of(magic_of(file.bytes().view())) != nullptr;
  int32_t magic = 0;
  std::ifstream{file.path(), std::ios::binary}.read(reinterpret_cast<char*>(&magic), sizeof magic);
  return format_of(magic) != nullptr;
}

void check_plausible_ids(std::string_view bytes, const std::filesystem::path& path) {
  if (format_of(magic_of(bytes))) return;
  refuse_other_formats(bytes, path.native(), "a token file");
  require(!format_of(static_cast<int32_t>(__builtin_bswap32(magic_of(bytes)))), path.native(),
          "this token file is big-endian, but must be little-endian");
  require(!reads_as_text(bytes), path.native(),
          "this is text, but a file named *.bin is taken for token ids; rename it");
  const std::vector<IdPair> pairs = sample_pairs(bytes);
  require(!are_halves_of_wide_ids(pairs, 1) && !are_halves_of_wide_ids(pairs, 0), path.native(),
          "every second id is 0 or close to it, so these seem to have 32 or 64 bits; with no "
          "header, a token file holds 16-bit ids. Write wider ones as uint32, after 256 int32 that "
          "are 20240801, 7, the number of ids and zeros");
}

TokenLayout token_layout(std::string_view bytes, const std::filesystem::path& path) {
  const int64_t size = std::ssize(bytes);
  Header header;
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  const Format* format = format_of(header.magic);
  if (!format) {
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
