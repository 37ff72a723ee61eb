// The limits that a container or a batch system has set on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace hs {

/// Reads both versions of Linux's control groups. The lowest limit of a group or its parents holds.
class ControlGroups {
 public:
  /// `root` is the folder that holds proc and sys.
  explicit ControlGroups(std::filesystem::path root = "/") : root_(std::move(root)) {}

  std::optional<int64_t> memory_bytes() const;
  /// The quota of processor time, rounded up to whole cores.
  std::optional<int64_t> cores() const;

 private:
  /// Those of this process's groups and of their parents, for a controller such as "cpu".
  std::vector<std::filesystem::path> folders(std::string_view controller) const;

  std::filesystem::path root_;
};

}  // namespace hs
