#include "src/formats/compression.h"

#include <archive.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// Goes through a file once, and keeps little of it in memory.
class BlockReader {
 public:
  explicit BlockReader(FileBytes file) : file_(std::move(file)) {}

  /// Empty at the end.
  std::string_view next() {
    constexpr size_t kBlockBytes = 1 << 20;
    file_.evict(offset_, size_);
    offset_ += size_;
    const std::string_view block = file_.view().substr(offset_, kBlockBytes);
    size_ = std::ssize(block);
    return block;
  }

 private:
  FileBytes file_;
  int64_t offset_ = 0;
  int64_t size_ = 0;
};

la_ssize_t next_block(archive* /*reader*/, void* blocks, const void** start) {
  const std::string_view block = static_cast<BlockReader*>(blocks)->next();
  *start = block.data();
  return std::ssize(block);
}

/// libarchive skips the checksums of gzip, and so takes most damaged files for whole ones.
bool gzip_checksums_hold(const FileBytes& file) {
  const auto state = std::make_unique<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_GZIP;
  std::vector<uint8_t> discarded(kPieceBytes);
  BlockReader blocks{file};
  for (std::string_view block = blocks.next(); !block.empty(); block = blocks.next()) {
    state->next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(block.data()));
    state->avail_in = block.size();
    do {
      if (state->block_state == ISAL_BLOCK_FINISH) isal_inflate_reset(state.get());  // next member
      state->next_out = discarded.data();
      state->avail_out = discarded.size();
      if (isal_inflate(state.get()) != ISAL_DECOMP_OK) return false;
    } while (state->avail_in > 0 ||
             (state->avail_out == 0 && state->block_state != ISAL_BLOCK_FINISH));
  }
  return state->block_state == ISAL_BLOCK_FINISH;
}

}  // namespace

void unpack(const FileBytes& file, std::string_view name, const TakePiece& take) {
  BlockReader blocks{file};
  const std::unique_ptr<archive, int (*)(archive*)> owner{archive_read_new(), archive_read_free};
  archive* const reader = owner.get();
  const auto require_whole = [&](bool whole) {
    require(whole, name, "this compressed file is cut off or damaged; copy or download it again");
  };
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                             archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                             archive_read_support_format_raw, archive_read_support_format_empty}) {
    support(reader);
  }
  require_whole(archive_read_open(reader, &blocks, nullptr, next_block, nullptr) == ARCHIVE_OK);
  const int outermost = archive_filter_count(reader) - 2;  // the last filter is the file itself
  if (archive_filter_code(reader, outermost) == ARCHIVE_FILTER_GZIP) {
    require_whole(gzip_checksums_hold(file));
  }

  archive_entry* entry = nullptr;
  const int found = archive_read_next_header(reader, &entry);
  require_whole(found == ARCHIVE_OK || found == ARCHIVE_EOF);
  std::string piece(kPieceBytes, '\0');
  int64_t room =
      std::max(limits::kUnpackedBytes, limits::kCompressionRatio * std::ssize(file.view()));
  while (found == ARCHIVE_OK) {
    const la_ssize_t size = archive_read_data(reader, piece.data(), piece.size());
    require_whole(size >= 0);
    if (size == 0) break;
    room -= size;
    require(room >= 0, name, "it unpacks to over ", limits::kCompressionRatio,
            " times its size, which real text does not; unpack it first if that is meant");
    take({piece.data(), static_cast<size_t>(size)});
  }
  // Where the start of a later stream is damaged, libarchive stops as if at the end.
  require_whole(archive_filter_bytes(reader, -1) == std::ssize(file.view()));
}

}  // namespace hs
