#pragma once

#include <filesystem>
#include <memory>

#include "src/base/folders.h"

namespace hs {

/// A folder that is reached through an open handle, so it is still found if someone renames it.
class FollowedFolder {
 public:
  explicit FollowedFolder(std::filesystem::path path);

  /// Where it is now: the path that was given, for as long as that leads to it.
  std::filesystem::path path() const;

  /// Calls `work` with a path that no rename can break. Errors name the folder as `path()` does.
  void work_in(const FolderWriter& work) const;

 private:
  std::filesystem::path given_;
  std::shared_ptr<void> handle_;
  std::filesystem::path through_handle_;
};

}  // namespace hs
