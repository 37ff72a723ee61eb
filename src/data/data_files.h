#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "halfstep/log.h"

namespace hs {

/// Text files or token files, never both, in the order of their paths.
struct DataFiles {
  std::vector<std::filesystem::path> paths;
  bool are_tokens = false;
};

/// A file, every file under a folder, or those that a glob matches. Hidden ones are left out, and
/// so is all else where there are token files. Throws InputError if there are none.
DataFiles find_data_files(const std::filesystem::path& path, const Logger& log);

/// In lower case, and without a compression suffix: ".jsonl" for a.JSONL.gz.
std::string data_extension(const std::filesystem::path& path);

}  // namespace hs
