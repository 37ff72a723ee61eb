#include "src/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "src/base/folders.h"
#include "src/base/require.h"

namespace hs {
namespace {

// A process may have only some 65,000 mappings, and a corpus may have more small files than that.
constexpr uintmax_t kSmallestMapped = 4 << 20;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string last_cause() { return std::generic_category().message(errno); }

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  throw input_error("cannot read ", path.string(), ": ", last_cause());
}

File open_to_read(const std::filesystem::path& path) {
  File file{std::fopen(path.c_str(), "rbe"), std::fclose};
  if (!file) fail_to_read(path);
  return file;
}

/// 0 for what has none, such as a pipe.
uintmax_t known_size(const std::filesystem::path& path) {
  std::error_code unknown;
  const uintmax_t size = std::filesystem::file_size(path, unknown);
  return unknown ? 0 : size;
}

std::string read_to_end(std::FILE* file, const std::filesystem::path& path, int64_t most_bytes) {
  const auto check_size = [&](uintmax_t size) {
    if (std::cmp_less_equal(size, most_bytes)) return;
    throw input_error(path.string(), ": it is over ", most_bytes >> 10,
                      " KiB, the limit for such a file");
  };
  check_size(known_size(path));
  std::string bytes;
  bytes.reserve(known_size(path));
  std::array<char, 1 << 16> buffer{};
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), file)) {
    bytes.append(buffer.data(), count);
    check_size(bytes.size());
  }
  if (std::ferror(file) != 0) fail_to_read(path);
  return bytes;
}

}  // namespace

std::string read_file(const std::filesystem::path& path, int64_t most_bytes) {
  return read_to_end(open_to_read(path).get(), path, most_bytes);
}

std::filesystem::path with_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

FileBytes FileBytes::holding(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  FileBytes held;
  held.owner_ = owner;
  held.view_ = *owner;
  return held;
}

FileBytes::FileBytes(const std::filesystem::path& path, bool keeps_open) {
  const uintmax_t size = known_size(path);
  if (size < kSmallestMapped) {
    *this = holding(read_file(path));
    return;
  }
  File file = open_to_read(path);
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(file.get()), 0);
  if (address == MAP_FAILED) fail_to_read(path);
  owner_ = std::shared_ptr<void>{address, [size](void* mapping) { munmap(mapping, size); }};
  view_ = {static_cast<const char*>(address), size};
  mapped_ = true;
  if (keeps_open) file_ = std::move(file);
}

void FileBytes::read(int64_t offset, int64_t bytes, void* to) const {
  if (file_ && pread(fileno(file_.get()), to, bytes, offset) == bytes) return;
  std::copy_n(view_.data() + offset, bytes, static_cast<char*>(to));
  evict(offset, bytes);
}

void FileBytes::prefetch(int64_t offset, int64_t bytes) const {
  advise(offset, bytes, MADV_WILLNEED);
}

void FileBytes::evict(int64_t offset, int64_t bytes) const { advise(offset, bytes, MADV_DONTNEED); }

void FileBytes::advise(int64_t offset, int64_t bytes, int advice) const {
  if (!mapped_) return;
  const int64_t into_page = offset % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(view_.data()) + offset - into_page, bytes + into_page, advice);
}

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  if (path_ == kStandardInput) {
    held_ = FileBytes::holding(read_to_end(stdin, path_, INT64_MAX));
  } else if (is_pipe(path_)) {
    held_ = FileBytes{path_};
  }
}

InputFile::InputFile(std::filesystem::path path, MoreBytes more)
    : path_(std::move(path)), more_(std::move(more)) {}

InputFile::InputFile(std::filesystem::path path, FileBytes bytes)
    : path_(std::move(path)), held_(std::move(bytes)) {}

bool InputFile::is_pipe(const std::filesystem::path& path) {
  std::error_code reported_when_read;
  return path == kStandardInput || std::filesystem::is_other(path, reported_when_read);
}

OutputFile::OutputFile(std::filesystem::path path, Mode mode)
    : path_(std::move(path)),
      file_(std::fopen(path_.c_str(), mode == Mode::append ? "abe" : "wbe"), std::fclose) {
  check(file_ != nullptr);
}

void OutputFile::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
  // The disk works while the rest is written, and `sync` then has little to wait for.
  constexpr int64_t kSentAtOnce = 64 << 20;
  unsent_bytes_ += std::ssize(bytes);
  if (unsent_bytes_ < kSentAtOnce) return;
  unsent_bytes_ = 0;
  sync_file_range(fileno(file_.get()), 0, 0, SYNC_FILE_RANGE_WRITE);
}

void OutputFile::flush() { check(std::fflush(file_.get()) == 0); }

void OutputFile::sync() {
  flush();
  check(fsync(fileno(file_.get())) == 0 || errno == EINVAL);  // or it is of a kind that cannot be
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) throw Error{"cannot write " + path_.string() + ": " + last_cause()};
}

void write_whole_file(const std::filesystem::path& path,
                      const std::function<void(OutputFile&)>& write) {
  const std::filesystem::path temporary = path.string() + ".partial";
  std::error_code error;
  try {
    OutputFile file{temporary};
    write(file);
    file.sync();
    std::filesystem::rename(temporary, path, error);
    if (error) throw Error{"cannot write " + path.string() + ": " + error.message()};
  } catch (...) {
    std::filesystem::remove(temporary, error);
    throw;
  }
  sync_name(path);
}

void write_whole_file(const std::filesystem::path& path, std::string_view text) {
  write_whole_file(path, [&](OutputFile& file) { file.write(text); });
}

}  // namespace hs
