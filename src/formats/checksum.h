#pragma once

#include <filesystem>
#include <string>

namespace hs {

/// The file's XXH64, as xxh64sum prints it.
std::string file_checksum(const std::filesystem::path& path);

}  // namespace hs
