#include "src/data/data_files.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <array>

#include "src/base/require.h"
#include "src/formats/checkpoint.h"
#include "src/formats/token_file.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<fs::path>;

void add_files(const fs::path& path, Paths& files) {
  if (!fs::is_directory(path)) {
    files.push_back(path);
    return;
  }
  const auto options = fs::directory_options::follow_directory_symlink;
  for (fs::recursive_directory_iterator entry{path, options}; entry != end(entry); ++entry) {
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file() || !entry->exists()) {  // a broken link is an error later
      files.push_back(entry->path());
    }
  }
}

Paths files_matching(const std::string& pattern) {
  // glob() has no **, so that is a whole folder, filtered by name.
  constexpr std::string_view kAnyDepth = "**/";
  const size_t any_depth = pattern.find(kAnyDepth);
  const bool deep = any_depth != std::string::npos;
  const std::string start = deep && any_depth == 0 ? "." : pattern.substr(0, any_depth);
  glob_t found{};
  glob(start.c_str(), 0, nullptr, &found);
  const Paths matches{found.gl_pathv, found.gl_pathv + found.gl_pathc};
  globfree(&found);

  Paths files;
  for (const fs::path& match : matches) add_files(match, files);
  if (!deep) return files;
  const std::string name = "*/" + pattern.substr(any_depth + kAnyDepth.size());
  std::erase_if(files,
                [&](const fs::path& file) { return fnmatch(name.c_str(), file.c_str(), 0) != 0; });
  return files;
}

Paths files_at(const fs::path& path) {
  try {
    if (!fs::exists(path) && path.native().find_first_of("*?[") != std::string::npos) {
      return files_matching(path);
    }
    Paths files;
    add_files(path, files);
    return files;
  } catch (const fs::filesystem_error& error) {
    throw InputError{"cannot read " + path.string() + ": " + error.code().message()};
  }
}

}  // namespace

std::string data_extension(const fs::path& path) {
  constexpr std::array kCompressed{".gz", ".zst", ".zstd", ".bz2", ".xz"};
  std::string name = path.filename();
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  const fs::path lower = name;
  const bool compressed = std::ranges::count(kCompressed, lower.extension().string()) > 0;
  return (compressed ? lower.stem() : lower).extension();
}

DataFiles find_data_files(const fs::path& path, const Logger& log) {
  Paths files = files_at(path);
  require(!files.empty(), path.native(), "no file is there, or matches that");
  std::ranges::sort(files);
  Paths token_files;
  Paths others;
  std::ranges::partition_copy(files, std::back_inserter(token_files), std::back_inserter(others),
                              is_token_file);
  if (token_files.empty()) return {files};

  std::erase_if(others,
                [](const fs::path& file) { return file.filename() == Checkpoint::kTokenizer; });
  if (!others.empty()) {
    log(LogLevel::warning,
        concatenate(path.string(), " has token files, so its other files are left out, such as ",
                    others.front().string()));
  }
  return {token_files, true};
}

}  // namespace hs
