// Text as editors save it: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and with the
// line ends of Unix or Windows. It all comes out as UTF-8 with no mark, and lines that end in \n.
#pragma once

#include <filesystem>
#include <string>

#include "src/base/files.h"

namespace hs {

/// Of any size. A file that needs no change is not copied.
FileBytes read_text(const std::filesystem::path& path);

/// A config or the like. Throws InputError for one of over `most_bytes`.
std::string read_document(const std::filesystem::path& path, int64_t most_bytes);

}  // namespace hs
