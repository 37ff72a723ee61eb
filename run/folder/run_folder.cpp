#include "run/folder/run_folder.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "models/loading/lora_file.h"
#include "run/config/local_time.h"
#include "src/base/require.h"
#include "src/formats/json.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr std::array kRunFiles{Checkpoint::kConfig,     MetricsLog::kFile,
                               MetricsLog::kTimesFile,  MetricsLog::kSamplesFile,
                               RunFolder::kSummaryFile, "checkpoints"};

/// Whether it is new.
bool make_folder(const Config& config, const fs::path& path) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  const bool made = !error && fs::create_directory(path, error);
  if (error) {
    config.reject("train.out_dir", "cannot be made: ", path.string(), ": ", error.message());
  }
  return made;
}

FolderLock claim_folder(const Config& config) {
  if (config.out_dir) {
    make_folder(config, *config.out_dir);
    FolderLock lock{*config.out_dir};
    require_unused_folder(config);
    return lock;
  }
  const std::string stem =
      fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", fs::path{config.name}.stem().native(),
                  local_time(std::time(nullptr)));
  fs::path path = stem;
  for (int n = 2; !make_folder(config, path); ++n) path = stem + '-' + std::to_string(n);
  return FolderLock{path};
}

std::string text_to_repeat(Config config) {
  config.out_dir.reset();  // a repeat gets a folder of its own
  return to_yaml(config);
}

/// Where the checkpoints will go, which may be on another disk than the rest.
fs::path checkpoints_or_run(const fs::path& run) {
  return fs::exists(checkpoints_of(run)) ? checkpoints_of(run) : run;
}

/// Whether it was saved during a blow-up, from which the run may since have recovered.
bool is_in_doubt(const fs::path& checkpoint) {
  try {
    return read_progress(checkpoint / Checkpoint::kProgress).trend.is_in_doubt();
  } catch (const InputError&) {
    return true;
  }
}

std::optional<int64_t> newest_sound_step(const fs::path& run, const LossTrend& trend) {
  for (const int64_t step : checkpoint_steps(run)) {
    if (step <= trend.sound_step && !is_in_doubt(checkpoint_path(run, step))) return step;
  }
  return std::nullopt;
}

/// Each best, and what a longer run would need: the checkpoint before the decay, with its own best.
std::set<int64_t> steps_to_keep(const fs::path& run, const RunProgress& saved) {
  std::set<int64_t> steps{saved.earlier_bests.begin(), saved.earlier_bests.end()};
  if (saved.best) steps.insert(saved.best->step);
  if (!saved.decay_start) return steps;
  try {
    const RunProgress stable =
        read_progress(checkpoint_path(run, *saved.decay_start) / Checkpoint::kProgress);
    steps.insert({stable.step, stable.best ? stable.best->step : stable.step});
    return steps;
  } catch (const InputError&) {  // it is gone, as a longer run will be told
    return steps;
  }
}

/// Renames the checkpoints after `step`, so that the run neither resumes from them nor loses them.
/// The newest goes last: if this is killed, the next start sees the same run and finishes the work.
void set_aside_checkpoints_after(const fs::path& run, int64_t step) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  for (const int64_t later : std::views::reverse(steps)) {
    if (later <= step) continue;
    const fs::path stem = checkpoints_of(run) / concatenate("decayed-step-", later);
    fs::path place = stem;
    for (int n = 2; fs::exists(place); ++n) place = concatenate(stem.native(), '-', n);
    fs::rename(checkpoint_path(run, later), place);
    sync_name(place);
  }
}

}  // namespace

EarlierRun::EarlierRun(fs::path path, const Ranks& ranks, const Logger& log)
    : folder(std::move(path)) {
  if (ranks.rank() == 0) lock.emplace(folder);
  require(fs::is_directory(folder), folder.native(),
          "this rank does not see it; every machine needs the run's folder");
  require(!fs::exists(folder / Checkpoint::kManifest), folder.native(),
          "this is one checkpoint; resume the run's folder, or start from it with model.init_from");
  // Not held, or the run could never remove it.
  if (const auto newest = newest_whole_checkpoint(folder, log))
    checkpoint.emplace(newest->folder());
  if (checkpoint) progress = read_progress(checkpoint->file(Checkpoint::kProgress));
  require(config_file() || !fs::exists(folder / MetricsLog::kFile), folder.native(),
          "it holds no run, but a ", MetricsLog::kFile, " that would be lost");
}

std::optional<fs::path> EarlierRun::config_file() const {
  fs::path own = folder / Checkpoint::kConfig;
  if (fs::exists(own)) return own;
  return checkpoint ? std::optional{checkpoint->file(Checkpoint::kConfig)} : std::nullopt;
}

bool EarlierRun::go_back_to(int64_t step) {
  std::optional<Checkpoint> older;
  try {
    if (step > 0) older.emplace(checkpoint_path(folder, step)).verify();
  } catch (const InputError&) {
    return false;
  }
  progress = older ? read_progress(older->file(Checkpoint::kProgress)) : RunProgress{};
  checkpoint = older;
  has_gone_back = true;
  return true;
}

void require_unused_folder(const Config& config) {
  for (const char* file : kRunFiles) {
    if (!config.out_dir || !fs::exists(*config.out_dir / file)) continue;
    config.reject("train.out_dir", "is ", config.out_dir->string(),
                  ", which already holds a run's ", file,
                  "; choose another folder, or go on with --resume");
  }
}

RunFolder::RunFolder(const Config& config, const std::optional<EarlierRun>& earlier,
                     int64_t checkpoint_bytes)
    : config_text_(text_to_repeat(config)),
      keep_(config.keep_checkpoints),
      checkpoint_bytes_(checkpoint_bytes),
      lock_(earlier && earlier->lock ? *earlier->lock : claim_folder(config)),
      folder_(lock_.folder()),
      metrics_(open_files(earlier)) {}

MetricsLog RunFolder::open_files(const std::optional<EarlierRun>& earlier) const {
  remove_unfinished_folders(checkpoints_of(path()));
  if (earlier && is_full()) remove_old_checkpoints(earlier->progress, earlier->progress.trend);
  // The config is the first file: with it, a run that is killed at any moment can be resumed.
  write_whole_file(path() / Checkpoint::kConfig, config_text_);
  if (earlier && earlier->has_gone_back) {
    set_aside_checkpoints_after(path(), earlier->progress.step);
  }
  return {path(), earlier ? earlier->progress : RunProgress{}};
}

void RunFolder::add_samples(int64_t step, const std::vector<Sample>& samples) {
  folder_.work_in([&](const fs::path& run) { metrics_.add(run, step, samples); });
}

std::optional<int64_t> RunFolder::free_bytes() const {
  std::error_code unknown;
  const fs::space_info space = fs::space(checkpoints_or_run(path()), unknown);
  if (unknown || space.capacity == 0) return std::nullopt;
  return static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
}

void RunFolder::check_room(int64_t count, const Logger& log) const {
  const fs::path folder = checkpoints_or_run(path());
  if (!fs::is_directory(folder))
    throw Error{"cannot write in " + folder.string() + ": it is not a folder"};
  if (access(folder.c_str(), W_OK | X_OK) != 0) {
    throw Error{"cannot write in " + folder.string() + ": " +
                std::generic_category().message(errno)};
  }
  const int64_t free = free_bytes().value_or(INT64_MAX);
  if (free < checkpoint_bytes_) {
    throw Error{concatenate("a checkpoint takes ", checkpoint_bytes_, " bytes, but the disk of ",
                            folder.string(), " has ", free, " free")};
  }
  const int64_t room = free / checkpoint_bytes_ + std::ssize(checkpoint_steps(path()));
  if (room >= count) return;
  warn(log, "the disk has room for ", room, " checkpoints of ", checkpoint_bytes_,
       " bytes, but the run may hold ", count, "; lower train.keep_checkpoints");
}

void RunFolder::save_checkpoint(const RunProgress& progress, const FolderWriter& write_model) {
  metrics_.sync();  // so that a checkpoint is never ahead of them
  folder_.work_in([&](const fs::path& run) {
    Checkpoint::write(checkpoint_path(run, progress.step), [&](const fs::path& staging) {
      write_model(staging);
      write_whole_file(staging / Checkpoint::kConfig, config_text_);
      write_progress(staging / Checkpoint::kProgress, progress);
    });
    sync_name(checkpoints_of(run));
  });
}

void RunFolder::remove_old_checkpoints(const RunProgress& saved, const LossTrend& trend,
                                       bool is_ending) const {
  if (keep_ == 0) return;
  folder_.work_in([&](const fs::path& run) {
    std::vector<int64_t> steps = checkpoint_steps(run);
    std::erase_if(steps, [&](int64_t step) { return step > saved.step; });  // damaged ones
    if (std::ssize(steps) <= keep_) return;
    // If none is sound, the oldest is the nearest to it.
    const int64_t sound = newest_sound_step(run, trend).value_or(steps.back());
    const std::set<int64_t> kept = steps_to_keep(run, saved);
    const auto remove = [&](int64_t step) {
      if (!kept.contains(step)) Checkpoint::remove_unless_held(checkpoint_path(run, step));
    };
    const std::span old = std::span{steps}.subspan(keep_);
    for (const int64_t step : old) {
      if (step != sound) remove(step);
    }
    if (sound <= old.front() && !trend.is_in_doubt() && (is_ending || is_full())) remove(sound);
  });
}

std::optional<fs::path> RunFolder::sound_checkpoint(const LossTrend& trend) const {
  const std::optional<int64_t> step = newest_sound_step(path(), trend);
  return step ? std::optional{checkpoint_path(path(), *step)} : std::nullopt;
}

void RunFolder::write_summary(const Summary& summary) {
  metrics_.sync();
  const RunProgress& progress = summary.progress;
  Json json{{"device", to_string(summary.device)},
            {"device_name", summary.device_name},
            {"precision", name_of(summary.amp.precision())},
            {"opt_level", name_of(summary.amp.level())},
            {"ranks", progress.ranks},
            {"steps", progress.step},
            {"skipped_steps", progress.skipped_steps},
            {"step_ms", number(summary.step_ms)},
            {"tokens_per_s", number(summary.tokens_per_s)},
            {"peak_memory_bytes", summary.memory.peak_bytes},
            {"reserved_memory_bytes", summary.memory.reserved_bytes},
            {"final_loss", number(progress.loss)},
            {"val_loss", progress.latest ? number(progress.latest->loss) : Json{}},
            {"best_val_loss", progress.best ? number(progress.best->loss) : Json{}},
            {"best_step", progress.best ? Json(progress.best->step) : Json{}},
            {"implementations", summary.implementations},
            {"finished", summary.finished},
            {"blown_up", progress.trend.has_blown_up}};
  if (progress.latest) {
    for (const auto& [name, value] : progress.latest->metrics) json["val_" + name] = number(value);
  }
  // Resuming a run that had finished measures nothing, and must not erase what was measured.
  const Json earlier = Json::parse(std::ifstream{path() / kSummaryFile}, nullptr, false);
  const auto is_unchanged = [&](const char* key) {
    return earlier.contains(key) && earlier[key] == json[key];
  };
  if (!summary.step_ms && is_unchanged("steps") && is_unchanged("val_loss") &&
      is_unchanged("best_step") && earlier.value("finished", Json(true)) == summary.finished) {
    return;
  }
  folder_.work_in(
      [&](const fs::path& run) { write_whole_file(run / kSummaryFile, to_document(json)); });
}

void RunFolder::discard() const {
  std::error_code ignored;
  fs::remove_all(checkpoints_of(path()) / kKeptBase, ignored);
  for (const fs::path& file :
       {path() / Checkpoint::kConfig, path() / MetricsLog::kFile, path() / MetricsLog::kTimesFile,
        metrics_.events_path(), checkpoints_of(path())}) {
    fs::remove(file, ignored);
  }
}

}  // namespace hs
