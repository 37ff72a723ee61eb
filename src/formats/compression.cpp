#include "src/formats/compression.h"

#include <archive.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <memory>

#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// A file is gone through in blocks, and each is evicted once read, so little of it is in memory.
constexpr int64_t kBlockBytes = 1 << 20;

/// libarchive skips the checksums of gzip, and so takes most damaged files for whole ones.
bool gzip_checksums_hold(const FileBytes& file) {
  const auto state = std::make_unique<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_GZIP;
  std::vector<uint8_t> discarded(kPieceBytes);
  for (int64_t offset = 0; offset < std::ssize(file.view()); offset += kBlockBytes) {
    const std::string_view block = file.view().substr(offset, kBlockBytes);
    state->next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(block.data()));
    state->avail_in = block.size();
    do {
      if (state->block_state == ISAL_BLOCK_FINISH) isal_inflate_reset(state.get());  // next member
      state->next_out = discarded.data();
      state->avail_out = discarded.size();
      if (isal_inflate(state.get()) != ISAL_DECOMP_OK) return false;
    } while (state->avail_in > 0 ||
             (state->avail_out == 0 && state->block_state != ISAL_BLOCK_FINISH));
    file.evict(offset, std::ssize(block));
  }
  return state->block_state == ISAL_BLOCK_FINISH;
}

/// Some files are whole, but were packed with options that their reader must be given too.
const char* cause_of_failure(archive* reader) {
  const char* error = archive_error_string(reader);
  const std::string_view words = error ? error : "";
  if (words.find("requires too much memory") != std::string_view::npos) {
    return "it was compressed with zstd --long, whose window is too large here; unpack it with "
           "zstd -d --long=31";
  }
  if (words.find("Dictionary mismatch") != std::string_view::npos) {
    return "it was compressed with a dictionary; unpack it with zstd -d -D and that dictionary";
  }
  return "this compressed file is cut off or damaged; copy or download it again";
}

}  // namespace

void unpack(const FileBytes& file, std::string_view name, const TakePiece& take) {
  const std::string_view bytes = file.view();
  const std::unique_ptr<archive, int (*)(archive*)> owner{archive_read_new(), archive_read_free};
  archive* const reader = owner.get();
  const auto require_whole = [&](bool whole) {
    if (!whole) refuse(name, cause_of_failure(reader));
  };
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                             archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                             archive_read_support_format_raw, archive_read_support_format_empty}) {
    support(reader);
  }
  require_whole(archive_read_open_memory2(reader, bytes.data(), bytes.size(), kBlockBytes) ==
                ARCHIVE_OK);
  const int outermost = archive_filter_count(reader) - 2;  // the last filter is the file itself
  if (archive_filter_code(reader, outermost) == ARCHIVE_FILTER_GZIP) {
    require_whole(gzip_checksums_hold(file));
  }

  archive_entry* entry = nullptr;
  const int found = archive_read_next_header(reader, &entry);
  require_whole(found == ARCHIVE_OK || found == ARCHIVE_EOF);
  std::string piece(kPieceBytes, '\0');
  int64_t room = std::max(limits::kUnpackedBytes, limits::kCompressionRatio * std::ssize(bytes));
  int64_t evicted = 0;
  while (found == ARCHIVE_OK) {
    const la_ssize_t size = archive_read_data(reader, piece.data(), piece.size());
    require_whole(size >= 0);
    const int64_t read = archive_filter_bytes(reader, -1);
    if (size == 0 || read - evicted >= kBlockBytes) {
      file.evict(evicted, read - evicted);
      evicted = read;
    }
    if (size == 0) break;
    room -= size;
    require(room >= 0, name, "it unpacks to over ", limits::kCompressionRatio,
            " times its size, which real text does not; unpack it first if that is meant");
    take({piece.data(), static_cast<size_t>(size)});
  }
  // Where the start of a later stream is damaged, libarchive stops as if at the end.
  require_whole(archive_filter_bytes(reader, -1) == std::ssize(bytes));
}

}  // namespace hs
