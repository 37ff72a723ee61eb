#include "src/runtime/cgroups.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "kernels/kernel.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// Zero if the file is not there, or has a word such as "max" at or before that place.
int64_t number_in(const fs::path& file, int place = 0) {
  std::ifstream stream{file};
  int64_t number = 0;
  for (int i = 0; i <= place; ++i) stream >> number;
  return stream ? number : 0;
}

/// A limit of zero or less is none.
void lower(std::optional<int64_t>& lowest, int64_t limit) {
  if (limit > 0) lowest = std::min(limit, lowest.value_or(limit));
}

int64_t whole_cores(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? kernels::ceil_div(quota, period) : 0;
}

}  // namespace

std::vector<fs::path> ControlGroups::folders(std::string_view controller) const {
  std::vector<fs::path> found;
  std::ifstream groups{root_ / "proc/self/cgroup"};
  // A line is id:controllers:group. Version 2 has one tree for all, and names no controller.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    const bool is_named =
        (',' + controllers + ',').find(',' + std::string{controller} + ',') != std::string::npos;
    if (!is_named && !controllers.empty()) continue;
    fs::path folder = root_ / "sys/fs/cgroup" / (is_named ? controller : "");
    for (const fs::path& name : fs::path{"./" + group}) found.push_back(folder /= name);
  }
  return found;
}

std::optional<int64_t> ControlGroups::memory_bytes() const {
  std::optional<int64_t> lowest;
  for (const fs::path& folder : folders("memory")) {
    lower(lowest, number_in(folder / "memory.max"));
    lower(lowest, number_in(folder / "memory.limit_in_bytes"));
  }
  return lowest;
}

std::optional<int64_t> ControlGroups::cores() const {
  std::optional<int64_t> lowest;
  for (const fs::path& folder : folders("cpu")) {
    lower(lowest, whole_cores(number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1)));
    lower(lowest, whole_cores(number_in(folder / "cpu.cfs_quota_us"),
                              number_in(folder / "cpu.cfs_period_us")));
  }
  return lowest;
}

}  // namespace hs
