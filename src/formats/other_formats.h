// Names a file that is not of the kind that was asked for, and says what to do with it.
#pragma once

#include <string>
#include <string_view>

namespace hs {

/// Throws InputError if `bytes` start like a file that is often mistaken for the `wanted` kind,
/// such as an archive.
void refuse_other_formats(std::string_view bytes, std::string_view name, std::string_view wanted);

/// The same, for only those kinds that could pass for text. It costs next to nothing.
void refuse_lookalikes(std::string_view bytes, std::string_view name, std::string_view wanted);

/// What the `file` command would call it, or nothing if that does not know.
std::string file_kind(std::string_view bytes);

}  // namespace hs
