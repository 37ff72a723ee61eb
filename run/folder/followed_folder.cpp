#include "run/folder/followed_folder.h"

#include <string>
#include <utility>

#include "halfstep/error.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

bool are_one(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

}  // namespace

FollowedFolder::FollowedFolder(fs::path path) : given_(std::move(path)), through_handle_(given_) {
  OpenFolder open = open_folder(given_);
  if (!open) return;
  const fs::path link = "/proc/self/fd/" + std::to_string(dirfd(open.get()));
  if (are_one(link, given_)) through_handle_ = link;  // or else there is no /proc
  handle_ = std::move(open);
}

fs::path FollowedFolder::path() const {
  if (are_one(given_, through_handle_)) return given_;
  std::error_code no_link;
  const fs::path moved = fs::read_symlink(through_handle_, no_link);
  return are_one(moved, through_handle_) ? moved : given_;
}

void FollowedFolder::work_in(const FolderWriter& work) const {
  try {
    work(through_handle_);
  } catch (const std::runtime_error& error) {
    if (!are_one(path(), through_handle_)) {
      throw Error{given_.string() +
                  " has been removed or moved away, so the run cannot write to it"};
    }
    throw Error{replace_all(error.what(), through_handle_.native(), path().native())};
  }
}

}  // namespace hs
