#include "src/formats/checkpoint.h"

#include <sys/file.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <future>
#include <utility>

#include "src/base/files.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";

bool holds_tensors(std::string_view file) { return file.ends_with(".safetensors"); }

/// Not damage: a run that went on from an older checkpoint would later write over this one.
class LaterFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Of a run's checkpoints at `steps`, the newest first.
std::optional<Checkpoint> first_whole(const fs::path& run, const std::vector<int64_t>& steps,
                                      const Logger& log, Checkpoint::Use use) {
  for (const int64_t step : steps) {
    const fs::path folder = checkpoint_path(run, step);
    try {
      Checkpoint checkpoint = Checkpoint::held(folder);
      checkpoint.verify(use);
      return checkpoint;
    } catch (const LaterFormat&) {
      throw;
    } catch (const InputError& damage) {
      if (std::ranges::count(checkpoint_steps(run), step) == 0) break;  // a newer one replaced it
      require(step != steps.back(), run.native(), "no checkpoint is whole: ", damage.what());
      warn(log, "passing over a checkpoint: ", printable(damage.what()));
    }
  }
  return std::nullopt;
}

int64_t best_step_of(const fs::path& run, const Logger& log) {
  const std::optional<Checkpoint> newest =
      newest_whole_checkpoint(run, log, Checkpoint::Use::model);
  if (!newest) {
    refuse(run.native(), "it holds no checkpoints, and only a run's folder has a best one");
  }
  const JsonInput progress = JsonInput::read(newest->file(Checkpoint::kProgress));
  const JsonInput best = progress["best_validation"];
  const JsonInput earlier = progress["earlier_bests"];  // it has not validated on its new data yet
  if (!best["loss"] && earlier && !earlier.items().empty())
    return earlier.items().back().integer(0, INT64_MAX);
  require(static_cast<bool>(best["loss"]), run.native(),
          "the run has no best checkpoint, since it has had no validation with a finite loss; that "
          "needs data.val_fraction or data.val_path, and train.eval_every");
  return best["step"].integer(0, INT64_MAX);
}

}  // namespace

void Checkpoint::write(const fs::path& folder, const FolderWriter& write_files) {
  write_whole_folder(folder, [&](const fs::path& staging) {
    write_files(staging);
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator{staging}) names.insert(entry.path().filename());
    const std::map<std::string, std::string> checksums = file_checksums(staging, names);
    write_whole_file(staging / kManifest, to_document({{"format", kFormat}, {"xxh64", checksums}}));
  });
}

// Readers share a lock on the folder. On a file system without locks, neither side is held up.
void Checkpoint::remove_unless_held(const fs::path& folder) {
  const OpenFolder open = open_folder(folder);
  if (open && !try_lock(open)) return;
  remove_whole_folder(folder);
}

Checkpoint Checkpoint::held(const fs::path& folder) {
  OpenFolder open = open_folder(folder);
  if (open) flock(dirfd(open.get()), LOCK_SH);
  Checkpoint checkpoint{folder};
  checkpoint.lock_ = std::move(open);
  return checkpoint;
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
  verify_files({name});
  return folder_ / name;
}

void Checkpoint::verify_files(std::set<std::string> names) const {
  const std::scoped_lock lock{verified_->mutex};
  std::erase_if(names, [&](const std::string& name) { return verified_->names.contains(name); });
  for (const auto& [name, checksum] : file_checksums(folder_, names)) {
    require(checksum == checksums_.at(name), (folder_ / name).native(),
            "it is damaged or was edited: its checksum is not the one in ", kManifest);
    if (holds_tensors(name)) verified_->names.insert(name);
  }
}

void Checkpoint::verify(Use use) const {
  std::set<std::string> names;
  for (const auto& [name, checksum] : checksums_) names.insert(name);
  if (use == Use::model) names.erase(kStepState);
  verify_files(names);
}

void Checkpoint::verify_small_files() const {
  for (const auto& [name, checksum] : checksums_) {
    if (!holds_tensors(name)) file(name);
  }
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
    const int64_t step = number_spelled<int64_t>(name.substr(kStepPrefix.size())).value_or(0);
    if (checkpoint_path(run, step).filename() == name) steps.push_back(step);  // not step-5.copy
  }
  std::ranges::sort(steps, std::greater<>{});
  return steps;
}

std::optional<Checkpoint> newest_whole_checkpoint(const fs::path& run, const Logger& log,
                                                  Checkpoint::Use use) {
  for (auto steps = checkpoint_steps(run); !steps.empty(); steps = checkpoint_steps(run)) {
    if (auto checkpoint = first_whole(run, steps, log, use)) return checkpoint;
  }
  return std::nullopt;
}

Checkpoint best_checkpoint(const fs::path& run, const Logger& log) {
  for (int64_t step = best_step_of(run, log);;) {
    try {
      return Checkpoint::held(checkpoint_path(run, step));
    } catch (const InputError&) {
      if (fs::exists(checkpoint_path(run, step))) throw;
      // A run that is still going may just have replaced it with a better one.
      const int64_t missing = std::exchange(step, best_step_of(run, nullptr));
      require(step != missing, run.native(), "its best validation was at step ", step,
              ", but no checkpoint of that step was kept; name one in ",
              checkpoints_of(run).string());
    }
  }
}

std::string file_checksum(const std::filesystem::path& path) {
  const FileBytes file{path, true};
  const int64_t size = std::ssize(file.view());
  std::string piece(std::min<int64_t>(size, 1 << 20), '\0');
  XXH64_state_t state;
  XXH64_reset(&state, 0);
  for (int64_t first = 0; first < size; first += std::ssize(piece)) {
    const int64_t count = std::min(std::ssize(piece), size - first);
    file.read(first, count, piece.data());
    XXH64_update(&state, piece.data(), count);
  }
  return hex_digest(XXH64_digest(&state));
}

std::map<std::string, std::string> file_checksums(const fs::path& folder,
                                                  const std::set<std::string>& names) {
  std::map<std::string, std::future<std::string>> hashing;
  for (const std::string& name : names) {
    // Deferred work also serves if no thread can be started.
    const auto policy = holds_tensors(name) && names.size() > 1
                            ? std::launch::async | std::launch::deferred
                            : std::launch::deferred;
    hashing[name] = std::async(policy, file_checksum, folder / name);
  }
  std::map<std::string, std::string> checksums;
  for (auto& [name, checksum] : hashing) checksums[name] = checksum.get();
  return checksums;
}

}  // namespace hs
