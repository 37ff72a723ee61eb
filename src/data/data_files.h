// Which files a path names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "halfstep/log.h"
#include "src/base/files.h"

namespace hs {

/// Text files or token files, never both, in the order of their paths. Pipes have been read, so
/// read these and not their paths.
struct DataFiles {
  std::vector<InputFile> inputs;
  bool are_tokens = false;
  /// Each byte is a token, and the files are neither unpacked nor decoded.
  bool are_bytes = false;
};

struct FindOptions {
  bool as_bytes = false;
  /// A folder to leave out, since the command writes to it.
  std::filesystem::path output{};
};

/// A file or pipe, every file under a folder, or those that a glob matches. Hidden files and runs
/// are left out, and so is all else where there are token files. Throws InputError if there are
/// none, or if one is in a half-finished folder.
DataFiles find_data_files(const std::filesystem::path& path, const Logger& log,
                          const FindOptions& options = {});

/// Whether `path` exists, or is a glob that matches something. It reads no file.
bool names_any_file(const std::filesystem::path& path);

/// Whether a run has written its files there.
bool is_run_folder(const std::filesystem::path& folder);

/// In lower case, and without a compression suffix: ".jsonl" for a.JSONL.gz.
std::string data_extension(const std::filesystem::path& path);

/// Hashes of the files' sizes and contents, of which large token files give only samples. They are
/// empty if there are no files.
struct DataHashes {
  std::string contents;
  /// With the files' names below the folder that they share, as the runs of release 2 stored it.
  std::string with_names;
};

DataHashes hashes_of(const DataFiles& files);

}  // namespace hs
