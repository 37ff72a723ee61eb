#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>

#include "src/io/files.h"

namespace hs {

/// A new event file for TensorBoard.
class EventFile {
 public:
  static constexpr const char* kPrefix = "events.out.tfevents.";

  struct Scalar {
    const char* tag;
    float value;
  };

  /// It supersedes what the folder's earlier files have from `first_step` on.
  EventFile(const std::filesystem::path& folder, int64_t first_step);

  void add(int64_t step, std::initializer_list<Scalar> scalars);
  OutputFile& file() { return file_; }
  const std::filesystem::path& path() const { return file_.path(); }

 private:
  void write_event(int64_t step, const std::string& payload);

  OutputFile file_;
};

}  // namespace hs
