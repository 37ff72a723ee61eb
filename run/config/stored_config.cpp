#include "run/config/stored_config.h"

#include "src/data/data_files.h"
#include "src/formats/checkpoint.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

fs::path folder_above(const fs::path& path) { return fs::absolute(path / "..").lexically_normal(); }

std::optional<fs::path> run_that_stored(const fs::path& file) {
  if (file.filename() != Checkpoint::kConfig) return std::nullopt;
  const fs::path folder = folder_above(file);
  if (fs::exists(folder / Checkpoint::kManifest)) return folder_above(folder_above(folder));
  return is_run_folder(folder) ? std::optional{folder} : std::nullopt;
}

std::vector<fs::path*> input_paths(Config& config) {
  DataConfig& data = config.data;
  std::vector<fs::path*> paths;
  for (std::optional<fs::path>* path : {&config.init_from, &data.path, &data.val_path}) {
    if (*path) paths.push_back(&**path);
  }
  if (data.tokenizer && !data.tokenizer->path.empty()) paths.push_back(&data.tokenizer->path);
  return paths;
}

void follow_move(Config& config, const fs::path& from, const fs::path& to) {
  for (fs::path* path : input_paths(config)) {
    if (path->is_relative() || names_any_file(*path)) continue;
    const fs::path moved =
        (to / path->lexically_normal().lexically_relative(from)).lexically_normal();
    if (names_any_file(moved)) *path = moved;
  }
}

}  // namespace

void note_place(Config& config, const fs::path& run) {
  config.stored_in = input_paths(config).empty() ? std::nullopt : std::optional{folder_above(run)};
}

void adapt_if_stored(Config& config, const fs::path& file) {
  const std::optional<fs::path> run = run_that_stored(file);
  if (!run) return;
  const auto has = [&](const char* key) { return config.origins.contains(key); };
  // A stored config has every key of its release, which a user's own hardly has.
  if (!has("data.format") && has("data.synthetic") && has("kernels.norm")) {
    config.data.format = DataFormat::text;
    if (!has("data.reading")) config.data.reading = Reading::release1;
  }
  if (config.stored_in && *config.stored_in != folder_above(*run)) {
    follow_move(config, *config.stored_in, folder_above(*run));
  }
  note_place(config, *run);
}

void keep_reading(Config& config, const Config& stored) {
  if (!config.data.format && stored.data.reading == Reading::release1) {
    config.data.format = stored.data.format;
  }
  if (!config.origins.contains("data.reading")) config.data.reading = stored.data.reading;
}

}  // namespace hs
