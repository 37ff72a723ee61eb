#pragma once

#include <dirent.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

namespace hs {

/// Whether `name` can only mean an entry of the folder that it is looked up in.
bool is_plain_name(std::string_view name);

/// Waits until the name of `path` in its folder would outlive a power cut.
void sync_name(const std::filesystem::path& path);

using FolderWriter = std::function<void(const std::filesystem::path& folder)>;

/// Has `write` fill a hidden folder, which then takes the place of `path` in one step.
void write_whole_folder(const std::filesystem::path& path, const FolderWriter& write);

/// For a folder that the user names: throws InputError if it holds anything. Its files appear once
/// `write` has written them all. Until the last is there it is half-finished, and so if the process
/// is killed, another call may fill it again.
void write_new_folder(const std::filesystem::path& path, const FolderWriter& write);

/// Throws as `write_new_folder` would, for use before long work.
void require_new_folder(const std::filesystem::path& path);

/// Throws InputError if `folder` is half-finished.
void require_finished(const std::filesystem::path& folder);

/// Hides the folder first, so that it is never seen with only some of its files.
void remove_whole_folder(const std::filesystem::path& path);

/// Removes from `parent` what the functions above leave when the process is killed.
void remove_unfinished_folders(const std::filesystem::path& parent);

/// Null if it cannot be opened.
using OpenFolder = std::unique_ptr<DIR, int (*)(DIR*)>;
OpenFolder open_folder(const std::filesystem::path& path);

/// False only if another holds a lock on it. A file system without locks should not stop a run.
bool try_lock(const OpenFolder& folder);

/// Marks a folder as in use until the last copy goes or the process dies.
class FolderLock {
 public:
  /// Throws InputError if another holds it.
  explicit FolderLock(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  std::shared_ptr<void> handle_;
};

}  // namespace hs
