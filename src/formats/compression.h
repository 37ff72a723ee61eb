// Files that are compressed with gzip, zstd, bzip2 or xz, whatever their names.
#pragma once

#include <functional>
#include <string_view>

#include "src/base/files.h"

namespace hs {

/// Each piece that `unpack` gives has this size, but for the last.
inline constexpr size_t kPieceBytes = 1 << 16;

using TakePiece = std::function<void(std::string_view)>;

/// Gives what `file` holds, which is the file itself if it is not compressed. Throws InputError,
/// with `name`, if it is cut off or damaged, or unpacks to more than the limit.
void unpack(const FileBytes& file, std::string_view name, const TakePiece& take);

}  // namespace hs
