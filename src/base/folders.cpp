#include "src/base/folders.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>
#include <vector>

#include "halfstep/error.h"
#include "src/base/require.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUnfinished = ".unfinished";

fs::path hidden_twin(const fs::path& path) {
  return path.parent_path() / ('.' + path.filename().string() + kUnfinished);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  return {fs::directory_iterator{folder}, fs::directory_iterator{}};
}

/// Makes `staging` an empty folder that no other process can take.
FolderLock claim_staging(const fs::path& staging) {
  std::error_code error;
  fs::create_directories(staging, error);
  if (error) {
    throw Error{"cannot write in " + staging.parent_path().string() + ": " + error.message()};
  }
  FolderLock lock{staging};
  for (const fs::path& left_by_a_kill : entries_of(staging)) fs::remove_all(left_by_a_kill);
  return lock;
}

/// The same for all the shards of one output.
std::string name_without_digits(const fs::path& path) {
  std::string name = path.filename();
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

/// What an earlier attempt had put in place goes first, but nothing else that may be there.
void put_in_place(const fs::path& staging, const fs::path& folder) {
  const std::vector<fs::path> files = entries_of(staging);
  std::vector<fs::path> earlier = entries_of(folder);
  std::erase(earlier, staging);
  for (const fs::path& file : earlier) {
    if (std::ranges::count(files, name_without_digits(file), name_without_digits) > 0) continue;
    throw input_error(
        folder.string(), " holds ", file.filename().string(),
        ", which this command does not write; remove the folder, or choose a new one");
  }
  for (const fs::path& file : earlier) fs::remove(file);
  for (const fs::path& file : files) fs::rename(file, folder / file.filename());
  sync_name(staging);
}

/// The staging folder stays, empty, for as long as it marks other files as half-finished.
void abandon(const fs::path& staging, const fs::path& folder) {
  std::error_code ignored;
  for (const fs::path& file : entries_of(staging)) fs::remove_all(file, ignored);
  if (entries_of(folder).size() == 1) fs::remove(staging, ignored);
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
  const fs::path staging = hidden_twin(path);
  const FolderLock lock = claim_staging(staging);
  std::error_code left_for_later;
  try {
    write(staging);
    if (renameat2(AT_FDCWD, staging.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) != 0) {
      fs::remove_all(path);  // there is none, or the file system cannot exchange
      fs::rename(staging, path);
    }
    sync_name(path);
  } catch (...) {
    fs::remove_all(staging, left_for_later);
    throw;
  }
  fs::remove_all(staging, left_for_later);
}

// The folder itself is never replaced, since it may be a mount point or the working directory.
void require_new_folder(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(path, ignored))) return;
  if (!fs::is_directory(path, ignored) || !(fs::is_empty(path) || fs::exists(path / kUnfinished))) {
    throw input_error(path.string(), " exists, and is not an empty folder; choose a new one");
  }
}

void write_new_folder(const fs::path& path, const FolderWriter& write) {
  require_new_folder(path);
  std::error_code ignored;
  const bool existed = fs::exists(fs::symlink_status(path, ignored));
  const fs::path staging = path / kUnfinished;
  const FolderLock lock = claim_staging(staging);
  try {
    write(staging);
    put_in_place(staging, path);
  } catch (...) {
    abandon(staging, path);
    if (!existed) fs::remove(path, ignored);
    throw;
  }
  fs::remove(staging);
  sync_name(staging);
}

void require_finished(const fs::path& folder) {
  std::error_code absent;
  if (!fs::exists(folder / kUnfinished, absent)) return;
  throw input_error(folder.empty() ? "." : folder.string(),
                    " is half-finished: the tokenize or export that writes it was stopped, or is "
                    "still going; run it again, with the same --out");
}

void remove_whole_folder(const fs::path& path) {
  // It makes nothing new, since the disk may be full.
  const fs::path hidden = hidden_twin(path);
  fs::remove_all(hidden);
  fs::rename(path, hidden);
  std::error_code left_for_later;
  fs::remove_all(hidden, left_for_later);
}

void remove_unfinished_folders(const fs::path& parent) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator{parent, absent}) {
    if (entry.path().extension() == kUnfinished) fs::remove_all(entry.path());
  }
}

OpenFolder open_folder(const fs::path& path) { return {opendir(path.c_str()), closedir}; }

bool try_lock(const OpenFolder& folder) {
  return flock(dirfd(folder.get()), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

FolderLock::FolderLock(fs::path folder) : folder_(std::move(folder)) {
  OpenFolder open = open_folder(folder_);
  if (!open) {
    throw input_error("cannot open ", folder_.string(), ": ",
                      std::generic_category().message(errno));
  }
  if (!try_lock(open)) {
    throw input_error(folder_.string(), " is in use by a run that is still going");
  }
  handle_ = std::move(open);
}

}  // namespace hs
