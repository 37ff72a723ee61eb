#include "src/io/files.h"

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "halfstep/error.h"

namespace hs {
namespace {

std::string last_cause() { return std::generic_category().message(errno); }

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::ifstream stream{path, std::ios::binary};
  std::string bytes;
  std::error_code unknown;  // as for a pipe
  if (const auto size = std::filesystem::file_size(path, unknown); !unknown) bytes.reserve(size);
  std::array<char, 1 << 16> buffer{};
  while (stream) {
    stream.read(buffer.data(), buffer.size());
    bytes.append(buffer.data(), stream.gcount());
  }
  if (!stream.eof()) throw InputError{"cannot read " + path.string() + ": " + last_cause()};
  return bytes;
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), stream_(path_, std::ios::binary) {
  check();
}

void OutputFile::write(std::string_view bytes) {
  stream_.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  check();
}

void OutputFile::flush() {
  stream_.flush();
  check();
}

void OutputFile::check() const {
  if (!stream_) throw Error{"cannot write " + path_.string() + ": " + last_cause()};
}

void write_whole_file(const std::filesystem::path& path,
                      const std::function<void(OutputFile&)>& write) {
  const std::filesystem::path temporary = path.string() + ".partial";
  std::error_code error;
  try {
    OutputFile file{temporary};
    write(file);
    file.flush();
    std::filesystem::rename(temporary, path, error);
    if (error) throw Error{"cannot write " + path.string() + ": " + error.message()};
  } catch (...) {
    std::filesystem::remove(temporary, error);
    throw;
  }
}

void write_whole_file(const std::filesystem::path& path, std::string_view text) {
  write_whole_file(path, [&](OutputFile& file) { file.write(text); });
}

}  // namespace hs
