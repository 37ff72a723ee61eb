#include "src/data/record_pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "src/base/require.h"
#include "src/base/text.h"
#include "src/formats/compression.h"
#include "src/formats/token_file.h"

namespace hs {
namespace {

class PipeReader {
 public:
  explicit PipeReader(const std::filesystem::path& path)
      : name_(path),
        descriptor_(path == InputFile::kStandardInput ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                      : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail();
  }
  PipeReader(const PipeReader&) = delete;
  PipeReader& operator=(const PipeReader&) = delete;
  ~PipeReader() { close(descriptor_); }

  /// Keeps what it reads for `next`. False at the end.
  bool read_ahead(const std::function<void()>& idle = {}) {
    constexpr int kPatienceMs = 20;
    std::string piece(kPieceBytes, '\0');
    for (pollfd pipe{descriptor_, POLLIN, 0};;) {
      const int ready = poll(&pipe, 1, kPatienceMs);
      if (ready == 0) {
        if (idle) idle();
        continue;
      }
      const ssize_t size = ready > 0 ? read(descriptor_, piece.data(), piece.size()) : -1;
      if (size < 0 && errno != EINTR && errno != EAGAIN) fail();
      if (size < 0) continue;
      ahead_.append(piece, 0, size);
      return size > 0;
    }
  }

  std::string next(const std::function<void()>& idle) {
    if (ahead_.empty()) read_ahead(idle);
    std::string piece = ahead_.substr(0, kPieceBytes);
    ahead_.erase(0, piece.size());
    return piece;
  }

  std::string& ahead() { return ahead_; }

 private:
  [[noreturn]] void fail() const {
    throw input_error("cannot read ", name_, ": ", std::generic_category().message(errno));
  }

  std::string name_;
  int descriptor_;
  std::string ahead_;
};

/// So many compressed bytes always hold a tab.
bool is_read_as_it_comes(std::string_view start, const std::string& extension) {
  constexpr size_t kTellingBytes = 1 << 18;
  const std::string_view text = trimmed(start, " \r\n");
  const bool is_json = extension != ".csv" && (text.starts_with('{') || text.starts_with('['));
  return extension != ".tsv" &&
         (is_json || (start.size() >= kTellingBytes && start.find('\t') == std::string::npos));
}

}  // namespace

DataFiles find_records_to_stream(const std::filesystem::path& path, const Logger& log) {
  if (!InputFile::is_pipe(path)) return find_data_files(path, log);
  inform(log, "reading the pipe ", path.string(), " until it is closed");
  const auto pipe = std::make_shared<PipeReader>(path);
  const std::string extension = data_extension(path);
  while (pipe->read_ahead()) {
    if (is_read_as_it_comes(pipe->ahead(), extension))
      return {{InputFile{path, [pipe](const auto& idle) { return pipe->next(idle); }}}};
  }
  require(!pipe->ahead().empty(), path.native(), "it is empty; leave it out, or make it again");
  const InputFile whole{path, FileBytes::holding(std::move(pipe->ahead()))};
  return {{whole}, is_token_file(whole)};
}

}  // namespace hs
