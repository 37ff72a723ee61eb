// Text as editors save it: UTF-8, or UTF-16 or UTF-32 with a byte-order mark, and with the line
// ends of Unix or Windows. It all comes out as valid UTF-8 with no mark, and \n in place of \r\n.
// Any other file throws InputError, with its name and the cure.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "src/base/files.h"

namespace hs {

/// Gives the text of a file, compressed or not, in pieces of whole characters. No piece is empty or
/// over 256 KiB. A path converts to an InputFile. `idle` is called while a pipe has nothing new.
void stream_text(const InputFile& file, const std::function<void(std::string_view)>& take,
                 const std::function<void()>& idle = {});

/// All that `stream_text` gives. A file that needs no change is not copied.
FileBytes read_text(const InputFile& file);

/// A config or the like, which is not unpacked. Throws InputError for one of over `most_bytes`.
std::string read_document(const std::filesystem::path& path, int64_t most_bytes);

}  // namespace hs
