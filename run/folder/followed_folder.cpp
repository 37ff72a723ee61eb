#include "run/folder/followed_folder.h"

#include <dirent.h>

#include <string>
#include <utility>

#include "halfstep/error.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

bool are_one(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

}  // namespace

FollowedFolder::FollowedFolder(fs::path path) : given_(std::move(path)), through_handle_(given_) {
  std::unique_ptr<DIR, int (*)(DIR*)> open{opendir(given_.c_str()), closedir};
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
    throw Error{replaced(error.what(), through_handle_, path())};
  }
}

}  // namespace hs
