#include "src/data/data_files.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <array>

#include "src/base/require.h"
#include "src/base/text.h"
#include "src/formats/checkpoint.h"
#include "src/formats/token_file.h"
#include "src/tokenizer/tokenizer_files.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<fs::path>;

constexpr const char* kMetricsFile = "metrics.jsonl";

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Such as checkpoints, which a run may write among its data if both have the same folder.
bool is_written_by_runs(const fs::path& path) {
  const std::string name = path.filename();
  return name == Checkpoint::kConfig || name == kMetricsFile || name == "summary.json" ||
         name == "step_times.jsonl" || name == "step_samples.jsonl" || name == checkpoints_of("") ||
         name.starts_with("events.out.tfevents.");
}

/// Lists the files below `root`, which is the part of a path that is no pattern.
class FileLister {
 public:
  FileLister(fs::path root, fs::path output) : root_(std::move(root)), output_(std::move(output)) {}

  /// `path` is the root, or a glob's match below it.
  void add(const fs::path& path) {
    for (fs::path above = path; above != root_ && above.has_relative_path();
         above = above.parent_path()) {
      if (is_left_out(above)) return;
    }
    if (fs::is_directory(path)) {
      add_folder(path);
    } else {
      if (path.extension() == ".bin") require_finished(path.parent_path());
      files_.push_back(path);
    }
  }

  const Paths& files() const { return files_; }

 private:
  bool is_left_out(const fs::path& path) const {
    if (is_written_by_runs(path) && is_run_folder(path.parent_path())) return true;
    std::error_code absent;
    return fs::is_directory(path, absent) &&
           (is_run_folder(path) || fs::exists(path / Checkpoint::kManifest) ||
            fs::equivalent(path, output_, absent));
  }

  void add_folder(const fs::path& folder) {
    const fs::path real = fs::canonical(folder);
    const auto leads_back_to = [&](const fs::path& open) { return is_within(open, real); };
    require(!fs::is_symlink(folder) || std::ranges::none_of(open_folders_, leads_back_to),
            folder.native(), "this link leads back to a folder that holds it; remove it");
    require_finished(folder);
    open_folders_.push_back(real);
    for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
      if (entry.path().filename().native().starts_with('.') || is_left_out(entry)) continue;
      if (entry.is_directory()) {
        add_folder(entry);
      } else if (entry.is_regular_file() || !entry.exists()) {  // a broken link is an error later
        files_.push_back(entry);
      }
    }
    open_folders_.pop_back();
  }

  fs::path root_;
  fs::path output_;
  Paths open_folders_;
  Paths files_;
};

/// A path as the folders at its start that exist, whatever their names, and a pattern for the rest.
class Glob {
 public:
  explicit Glob(const fs::path& path) {
    fs::path rest;
    std::error_code absent;
    for (const fs::path& part : path) {
      (rest.empty() && fs::is_directory(root_ / part, absent) ? root_ : rest) /= part;
    }
    // glob() has no **, so that is a whole folder, filtered by name.
    constexpr std::string_view kAnyDepth = "**/";
    const size_t any_depth = rest.native().find(kAnyDepth);
    start_ = rest.native().substr(0, any_depth);
    if (any_depth != std::string::npos) {
      ending_ = "*/" + rest.native().substr(any_depth + kAnyDepth.size());
    }
  }

  const fs::path& root() const { return root_; }

  /// Files and folders.
  Paths matches() const {
    if (start_.empty()) return {root_.empty() ? "." : root_};
    std::string escaped;
    for (const char c : root_.native()) {
      escaped += std::string_view{"*?[\\"}.find(c) != std::string::npos ? std::string{'\\', c}
                                                                        : std::string{c};
    }
    glob_t found{};
    glob((fs::path{escaped} / start_).c_str(), 0, nullptr, &found);
    Paths paths{found.gl_pathv, found.gl_pathv + found.gl_pathc};
    globfree(&found);
    return paths;
  }

  /// For the files in and below the matches.
  bool takes(const fs::path& file) const {
    return ending_.empty() || fnmatch(ending_.c_str(), file.c_str(), 0) == 0;
  }

 private:
  fs::path root_;
  std::string start_;
  std::string ending_;
};

bool is_pattern(const fs::path& path) {
  return !fs::exists(path) && path.native().find_first_of("*?[") != std::string::npos;
}

Paths files_matching(const Glob& pattern, const fs::path& output) {
  FileLister lister{pattern.root().empty() ? "." : pattern.root(), output};
  for (const fs::path& match : pattern.matches()) lister.add(match);
  Paths files = lister.files();
  std::erase_if(files, [&](const fs::path& file) { return !pattern.takes(file); });
  return files;
}

Paths files_at(const fs::path& path, const fs::path& output) {
  try {
    if (path == InputFile::kStandardInput) return {path};
    if (is_pattern(path)) return files_matching(Glob{path}, output);
    FileLister lister{path, output};
    lister.add(path);
    return lister.files();
  } catch (const fs::filesystem_error& error) {
    const bool loops = error.code() == std::errc::too_many_symbolic_link_levels;
    throw input_error(
        "cannot read ", (error.path1().empty() ? path : error.path1()).string(), ": ",
        loops ? "it is a symbolic link in a loop, or lies behind one; remove or mend the link"
              : error.code().message());
  }
}

/// An empty file among many may be harmless, as an __init__.py is.
void check_not_empty(const DataFiles& files, const fs::path& path, const Logger& log) {
  const auto is_empty = [](const InputFile& file) {
    std::error_code unknown;
    return file.is_pipe() ? file.bytes().view().empty() : fs::file_size(file.path(), unknown) == 0;
  };
  const auto first = std::ranges::find_if(files.inputs, is_empty);
  if (first == files.inputs.end()) return;
  require(first->path() != path, path.native(), "it is empty; leave it out, or make it again");
  warn(log, path.string(), " has empty files, which add no data, such as ", first->path().string());
}

}  // namespace

DataFiles find_data_files(const fs::path& path, const Logger& log, const FindOptions& options) {
  if (InputFile::is_pipe(path)) {  // or a wait for a writer would look like a hang
    inform(log, "reading the pipe ", path.string(), " until it is closed");
  }
  Paths paths = files_at(path, options.output);
  require(!paths.empty(), path.native(), "no file is there, or matches that");
  std::ranges::sort(paths);
  DataFiles tokens{.are_tokens = true};
  DataFiles others{.are_bytes = options.as_bytes};
  for (const InputFile file : paths) {
    (!options.as_bytes && is_token_file(file) ? tokens : others).inputs.push_back(file);
  }

  const auto unused = std::ranges::find_if_not(others.inputs, is_tokenizer_file, &InputFile::path);
  if (!tokens.inputs.empty() && unused != others.inputs.end()) {
    warn(log, path.string(), " has token files, so its other files are left out, such as ",
         unused->path().string());
  }
  const DataFiles& found = tokens.inputs.empty() ? others : tokens;
  check_not_empty(found, path, log);
  return found;
}

bool names_any_file(const fs::path& path) {
  std::error_code absent;
  if (fs::exists(path, absent)) return true;
  const Glob pattern{path};
  return !absent && !pattern.matches().empty();
}

bool is_run_folder(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(folder / Checkpoint::kConfig, absent) &&
         (fs::exists(folder / kMetricsFile, absent) || !checkpoint_steps(folder).empty());
}

std::string data_extension(const fs::path& path) {
  constexpr std::array kCompressed{".gz", ".zst", ".zstd", ".bz2", ".xz"};
  const fs::path lower = in_lower_case(path.filename());
  const bool compressed = std::ranges::count(kCompressed, lower.extension().string()) > 0;
  return (compressed ? lower.stem() : lower).extension();
}

}  // namespace hs
