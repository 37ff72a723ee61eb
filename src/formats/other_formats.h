#pragma once

#include <string_view>

namespace hs {

/// Throws InputError if `bytes` start like a file that is often mistaken for the `wanted` kind,
/// such as an archive.
void refuse_other_formats(std::string_view bytes, std::string_view name, std::string_view wanted);

}  // namespace hs
