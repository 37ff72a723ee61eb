#include "src/formats/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <iomanip>

#include "src/base/files.h"
#include "src/base/require.h"

namespace hs {

std::string file_checksum(const std::filesystem::path& path) {
  const FileBytes file{path};
  return concatenate(std::hex, std::setfill('0'), std::setw(16),
                     XXH64(file.view().data(), file.view().size(), 0));
}

}  // namespace hs
