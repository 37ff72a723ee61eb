#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "src/base/files.h"

namespace hs {

/// A new event file for TensorBoard.
class EventFile {
 public:
  static constexpr const char* kPrefix = "events.out.tfevents.";

  struct Scalar {
    std::string tag;
    float value;
  };

  /// It supersedes what the folder's earlier files have from `first_step` on.
  EventFile(const std::filesystem::path& folder, int64_t first_step);

  void add(int64_t step, const std::vector<Scalar>& scalars);
  OutputFile& file() { return file_; }
  const std::filesystem::path& path() const { return file_.path(); }

 private:
  void write_record(const std::string& event);

  OutputFile file_;
};

}  // namespace hs
