#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

namespace hs {

/// Throws InputError with the path and the cause.
std::string read_file(const std::filesystem::path& path);

/// A file being written. Any failure throws Error with the path and the cause.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  void flush();

 private:
  void check() const;

  std::filesystem::path path_;
  std::ofstream stream_;
};

/// Writes under a temporary name and then renames, so that `path` is never partly written.
void write_whole_file(const std::filesystem::path& path,
                      const std::function<void(OutputFile&)>& write);

void write_whole_file(const std::filesystem::path& path, std::string_view text);

}  // namespace hs
