#include "run/folder/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <fstream>
#include <utility>

#include "src/base/require.h"
#include "src/formats/json.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSummaryFile = "summary.json";
constexpr std::array kRunFiles{Checkpoint::kConfig, MetricsLog::kFile, kSummaryFile, "checkpoints"};

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", &local)};
}

/// Whether it is new.
bool make_folder(const Config& config, const fs::path& path) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  const bool made = !error && fs::create_directory(path, error);
  if (error) {
    config.reject("train.out_dir", "cannot be made: " + path.string() + ": " + error.message());
  }
  return made;
}

FolderLock claim_folder(const Config& config) {
  if (config.out_dir) {
    make_folder(config, *config.out_dir);
    FolderLock lock{*config.out_dir};
    for (const char* file : kRunFiles) {
      if (!fs::exists(*config.out_dir / file)) continue;
      config.reject("train.out_dir", "is " + config.out_dir->string() +
                                         ", which already holds a run's " + file +
                                         "; choose another folder, or go on with --resume");
    }
    return lock;
  }
  const std::string stem = "runs/" + fs::path{config.name}.stem().string() + '-' + timestamp();
  fs::path path = stem;
  for (int n = 2; !make_folder(config, path); ++n) path = stem + '-' + std::to_string(n);
  return FolderLock{path};
}

std::string text_to_repeat(Config config) {
  config.out_dir.reset();  // a repeat gets a folder of its own
  return to_yaml(config);
}

/// The config comes first: with it, a run that is killed at any moment can be resumed.
MetricsLog open_files(const fs::path& folder, const std::string& config,
                      const RunProgress& progress) {
  write_whole_file(folder / Checkpoint::kConfig, config);
  remove_unfinished_folders(checkpoints_of(folder));
  return {folder, progress};
}

}  // namespace

EarlierRun::EarlierRun(fs::path path, const Ranks& ranks, const Logger& log)
    : folder(std::move(path)) {
  if (ranks.rank() == 0) lock.emplace(folder);
  require(fs::is_directory(folder), folder.native(),
          "this rank does not see it; every machine needs the run's folder");
  require(!fs::exists(folder / Checkpoint::kManifest), folder.native(),
          "this is one checkpoint; resume the run's folder, or start from it with model.init_from");
  checkpoint = newest_whole_checkpoint(folder, log);
  if (checkpoint) progress = read_progress(checkpoint->file(Checkpoint::kProgress));
  require(config_file() || !fs::exists(folder / MetricsLog::kFile), folder.native(),
          "it holds no run, but a ", MetricsLog::kFile, " that would be lost");
}

std::optional<fs::path> EarlierRun::config_file() const {
  fs::path own = folder / Checkpoint::kConfig;
  if (fs::exists(own)) return own;
  return checkpoint ? std::optional{checkpoint->file(Checkpoint::kConfig)} : std::nullopt;
}

RunFolder::RunFolder(const Config& config, const std::optional<EarlierRun>& earlier)
    : config_text_(text_to_repeat(config)),
      lock_(earlier && earlier->lock ? *earlier->lock : claim_folder(config)),
      metrics_(open_files(path(), config_text_, earlier ? earlier->progress : RunProgress{})) {}

void RunFolder::check_room(int64_t count, int64_t bytes, const Logger& log) const {
  const fs::path folder = fs::exists(checkpoints_of(path())) ? checkpoints_of(path()) : path();
  if (!fs::is_directory(folder))
    throw Error{"cannot write in " + folder.string() + ": it is not a folder"};
  if (access(folder.c_str(), W_OK | X_OK) != 0) {
    throw Error{"cannot write in " + folder.string() + ": " +
                std::generic_category().message(errno)};
  }
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  if (unknown || space.capacity == 0) return;  // some file systems do not say
  const auto free = static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
  if (free < bytes) {
    throw Error{concatenate("a checkpoint takes ", bytes, " bytes, but the disk of ",
                            folder.string(), " has ", free, " free")};
  }
  if (free / bytes >= count) return;
  log(LogLevel::warning,
      concatenate("the disk has room for ", free / bytes, " checkpoints of ", bytes,
                  " bytes, but the run may hold ", count, "; lower train.keep_checkpoints"));
}

fs::path RunFolder::save_checkpoint(const RunProgress& progress, const FolderWriter& write_model) {
  metrics_.sync();  // so that a checkpoint is never ahead of them
  fs::path folder = checkpoint_path(path(), progress.step);
  Checkpoint::write(folder, [&](const fs::path& staging) {
    write_model(staging);
    write_whole_file(staging / Checkpoint::kConfig, config_text_);
    write_progress(staging / Checkpoint::kProgress, progress);
  });
  sync_name(checkpoints_of(path()));
  return folder;
}

void RunFolder::remove_old_checkpoints(const RunProgress& progress, int64_t keep) const {
  int64_t newer = 0;
  for (const int64_t step : checkpoint_steps(path())) {
    if (keep == 0 || step > progress.step || newer++ < keep) continue;
    if (!progress.best || step != progress.best->step) {
      remove_whole_folder(checkpoint_path(path(), step));
    }
  }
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
            {"implementations", summary.implementations}};
  if (progress.latest) {
    for (const auto& [name, value] : progress.latest->metrics) json["val_" + name] = number(value);
  }
  // Resuming a run that had finished measures nothing, and must not erase what was measured.
  const Json earlier = Json::parse(std::ifstream{path() / kSummaryFile}, nullptr, false);
  const auto is_unchanged = [&](const char* key) {
    return earlier.contains(key) && earlier[key] == json[key];
  };
  if (!summary.step_ms && is_unchanged("steps") && is_unchanged("val_loss")) return;
  write_whole_file(path() / kSummaryFile, to_document(json));
}

void RunFolder::discard() const {
  std::error_code ignored;
  for (const fs::path& file :
       {path() / Checkpoint::kConfig, path() / MetricsLog::kFile, metrics_.events_path()}) {
    fs::remove(file, ignored);
  }
}

}  // namespace hs
