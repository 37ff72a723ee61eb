#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace hs {

/// Throws InputError with the path and the cause.
std::string read_file(const std::filesystem::path& path, int64_t most_bytes = INT64_MAX);

/// With `~` or `~/` at its start replaced, for a path that no shell has expanded.
std::filesystem::path with_home(const std::string& path);

/// A whole file: read if it is small and mapped if not, so that it may be larger than memory.
/// Copies share it.
class FileBytes {
 public:
  /// A process may have few files open, so one stays open for `read` only if `keeps_open`.
  explicit FileBytes(const std::filesystem::path& path, bool keeps_open = false);
  static FileBytes holding(std::string bytes);

  std::string_view view() const { return view_; }

  /// Copies a part of `view()`. From a large file that is faster, and takes no memory for the view.
  void read(int64_t offset, int64_t bytes, void* to) const;

  /// Starts reading that part of `view()` from the disk, and does not wait.
  void prefetch(int64_t offset, int64_t bytes) const;
  /// Lets the system take back the memory of that part, which can still be read.
  void evict(int64_t offset, int64_t bytes) const;

 private:
  FileBytes() = default;
  void advise(int64_t offset, int64_t bytes, int advice) const;

  std::shared_ptr<const void> owner_;
  std::string_view view_;
  std::shared_ptr<std::FILE> file_;  // if it is open for `read`
  bool mapped_ = false;
};

/// A file of data, which may be read any number of times. What can be read only once, such as a
/// pipe, is read when this is made, and copies share it.
class InputFile {
 public:
  /// The path that stands for standard input.
  static constexpr std::string_view kStandardInput = "-";

  // NOLINTNEXTLINE(google-explicit-constructor): a path stands for its file
  InputFile(std::filesystem::path path);

  /// Gives the next bytes of a pipe, and none at its end. While there are none yet, it calls its
  /// argument many times a second.
  using MoreBytes = std::function<std::string(const std::function<void()>& idle)>;
  /// A pipe that can be read just once, as it comes. It has no `bytes`.
  InputFile(std::filesystem::path path, MoreBytes more);
  /// A pipe that has been read to its end.
  InputFile(std::filesystem::path path, FileBytes bytes);

  static bool is_pipe(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  bool is_pipe() const { return held_.has_value(); }
  FileBytes bytes() const { return held_ ? *held_ : FileBytes{path_}; }
  const MoreBytes& more() const { return more_; }

 private:
  std::filesystem::path path_;
  std::optional<FileBytes> held_;
  MoreBytes more_;
};

/// A file being written. Any failure throws Error with the path and the cause.
class OutputFile {
 public:
  enum class Mode : uint8_t { replace, append };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::replace);

  const std::filesystem::path& path() const { return path_; }

  void write(std::string_view bytes);
  /// Hands what was written to the system, where it outlives this process.
  void flush();
  /// Waits until it would outlive a power cut too.
  void sync();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  int64_t unsent_bytes_ = 0;
};

/// Writes under a temporary name, syncs and renames, so that `path` is never partly written.
void write_whole_file(const std::filesystem::path& path,
                      const std::function<void(OutputFile&)>& write);

void write_whole_file(const std::filesystem::path& path, std::string_view text);

}  // namespace hs
