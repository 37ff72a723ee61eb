#include "models/loading/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "src/base/files.h"
#include "src/base/folders.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

// A model lies in CACHE/models--OWNER--NAME/snapshots/COMMIT.
constexpr std::string_view kModelPrefix = "models--";
constexpr const char* kSnapshots = "snapshots";

}  // namespace

fs::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    if (const char* value = std::getenv(variable)) return with_home(value) / below;
  }
  return with_home("~/.cache/huggingface/hub");
}

bool is_hub_id(const std::string& name) {
  const auto is_part = [](std::string_view part) {
    const auto is_usual = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    };
    return !part.empty() && part[0] != '-' && part[0] != '.' && std::ranges::all_of(part, is_usual);
  };
  const size_t slash = name.find('/');
  return is_part(name.substr(0, slash)) &&
         (slash == std::string::npos || is_part(name.substr(slash + 1)));
}

std::string public_name(const fs::path& path) {
  const fs::path whole = (fs::absolute(path) / "").lexically_normal().parent_path();
  const std::string model = whole.parent_path().parent_path().filename();
  const bool is_cached =
      whole.parent_path().filename() == kSnapshots && model.starts_with(kModelPrefix);
  return is_cached ? replace_all(model.substr(kModelPrefix.size()), "--", "/")
                   : whole.filename().string();
}

std::optional<fs::path> in_hub_cache(const std::string& id) {
  const fs::path model = hub_cache() / concatenate(kModelPrefix, replace_all(id, "/", "--"));
  std::error_code absent;
  if (!fs::exists(model / "refs/main", absent)) return std::nullopt;
  const std::string commit{trimmed(read_file(model / "refs/main"))};
  const fs::path folder = model / kSnapshots / commit;
  return is_plain_name(commit) && fs::is_directory(folder) ? std::optional{folder} : std::nullopt;
}

}  // namespace hs
