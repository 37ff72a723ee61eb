#include "src/formats/checkpoint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <utility>

#include "src/base/files.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";

/// Not damage: a run that went on from an older checkpoint would later write over this one.
class LaterFormat : public InputError {
 public:
  using InputError::InputError;
};

/// As xxh64sum prints it.
std::string checksum_of(const fs::path& path) {
  const FileBytes file{path};
  return concatenate(std::hex, std::setfill('0'), std::setw(16),
                     XXH64(file.view().data(), file.view().size(), 0));
}

}  // namespace

void Checkpoint::write(const fs::path& folder, const FolderWriter& write_files) {
  write_whole_folder(folder, [&](const fs::path& staging) {
    write_files(staging);
    std::map<std::string, std::string> checksums;
    for (const auto& entry : fs::directory_iterator{staging}) {
      checksums[entry.path().filename()] = checksum_of(entry.path());
    }
    write_whole_file(staging / kManifest, to_document({{"format", kFormat}, {"xxh64", checksums}}));
  });
}

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)) {
  const JsonInput manifest = JsonInput::read(folder_ / kManifest);
  if (const int64_t format = manifest["format"].integer(1); format > kFormat) {
    throw LaterFormat{concatenate(folder_.string(), " is of format ", format,
                                  ", but this Halfstep reads up to format ", kFormat,
                                  "; use a later release")};
  }
  for (const auto& [name, checksum] : manifest["xxh64"].members()) {
    if (!is_plain_name(name)) {
      checksum.reject("but is for a file outside the folder");
    }
    checksums_[name] = checksum.text();
  }
}

fs::path Checkpoint::file(const std::string& name) const {
  require(has(name), (folder_ / kManifest).native(), "it does not list ", name);
  fs::path path = folder_ / name;
  require(checksum_of(path) == checksums_.at(name), path.native(),
          "it is damaged or was edited: its checksum is not the one in ", kManifest);
  return path;
}

void Checkpoint::verify() const {
  for (const auto& [name, checksum] : checksums_) file(name);
}

fs::path checkpoints_of(const fs::path& run) { return run / "checkpoints"; }

fs::path checkpoint_path(const fs::path& run, int64_t step) {
  return checkpoints_of(run) / concatenate(kStepPrefix, step);
}

std::vector<int64_t> checkpoint_steps(const fs::path& run) {
  std::vector<int64_t> steps;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator{checkpoints_of(run), absent}) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kStepPrefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (checkpoint_path(run, step).filename() == name) steps.push_back(step);  // not step-5.copy
  }
  std::ranges::sort(steps, std::greater<>{});
  return steps;
}

std::optional<Checkpoint> newest_whole_checkpoint(const fs::path& run, const Logger& log) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  for (const int64_t step : steps) {
    try {
      Checkpoint checkpoint{checkpoint_path(run, step)};
      checkpoint.verify();
      return checkpoint;
    } catch (const LaterFormat&) {
      throw;
    } catch (const InputError& damage) {
      require(step != steps.back(), run.native(), "no checkpoint is whole: ", damage.what());
      if (log) log(LogLevel::warning, "passing over a checkpoint: " + printable(damage.what()));
    }
  }
  return std::nullopt;
}

}  // namespace hs
