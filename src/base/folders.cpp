#include "src/base/folders.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "halfstep/error.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUnfinished = ".unfinished";

using OpenFolder = std::unique_ptr<DIR, int (*)(DIR*)>;

OpenFolder open_folder(const fs::path& path) { return {opendir(path.c_str()), closedir}; }

fs::path hidden_twin(const fs::path& path) {
  return path.parent_path() / ('.' + path.filename().string() + kUnfinished);
}

/// Calls `use` with `staging` as an empty folder of its own, and then removes what is there.
void with_staging(const fs::path& staging, const FolderWriter& use) {
  std::error_code error;
  fs::create_directories(staging, error);
  if (error) {
    throw Error{"cannot write in " + staging.parent_path().string() + ": " + error.message()};
  }
  const FolderLock lock{staging};
  for (const auto& left_by_a_kill : fs::directory_iterator{staging}) fs::remove_all(left_by_a_kill);
  try {
    use(staging);
  } catch (...) {
    fs::remove_all(staging, error);
    throw;
  }
  fs::remove_all(staging, error);
}

}  // namespace

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view{"/\0", 2}) == std::string_view::npos;
}

void sync_name(const fs::path& path) {
  // Some file systems refuse this, and there the name is as safe as it can be made.
  if (const OpenFolder folder = open_folder(fs::absolute(path).parent_path())) {
    fsync(dirfd(folder.get()));
  }
}

void write_whole_folder(const fs::path& path, const FolderWriter& write) {
  with_staging(hidden_twin(path), [&](const fs::path& staging) {
    write(staging);
    if (renameat2(AT_FDCWD, staging.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) != 0) {
      fs::remove_all(path);  // there is none, or the file system cannot exchange
      fs::rename(staging, path);
    }
    sync_name(path);
  });
}

// The folder itself is never replaced, since it may be a mount point or the working directory.
void write_new_folder(const fs::path& path, const FolderWriter& write) {
  const bool existed = fs::exists(path);
  const auto is_staging = [](const fs::path& entry) { return entry.filename() == kUnfinished; };
  if (existed &&
      !(fs::is_directory(path) && std::ranges::all_of(fs::directory_iterator{path}, is_staging))) {
    throw InputError{path.string() + " exists, and is not an empty folder; choose a new one"};
  }
  try {
    with_staging(path / kUnfinished, [&](const fs::path& staging) {
      write(staging);
      for (const auto& file : fs::directory_iterator{staging}) {
        fs::rename(file, path / file.path().filename());
      }
      sync_name(staging);
    });
  } catch (...) {
    std::error_code ignored;
    if (!existed) fs::remove(path, ignored);
    throw;
  }
}

void remove_whole_folder(const fs::path& path) {
  with_staging(hidden_twin(path),
               [&](const fs::path& staging) { fs::rename(path, staging / path.filename()); });
}

void remove_unfinished_folders(const fs::path& parent) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator{parent, absent}) {
    if (entry.path().extension() == kUnfinished) fs::remove_all(entry.path());
  }
}

FolderLock::FolderLock(fs::path folder) : folder_(std::move(folder)) {
  OpenFolder open = open_folder(folder_);
  if (!open) {
    throw InputError{"cannot open " + folder_.string() + ": " +
                     std::generic_category().message(errno)};
  }
  // Any other failure is a file system without locks, which should not stop a run.
  if (flock(dirfd(open.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError{folder_.string() + " is in use by a run that is still going"};
  }
  handle_ = std::move(open);
}

}  // namespace hs
