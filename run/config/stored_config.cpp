#include "run/config/stored_config.h"

#include "halfstep/error.h"
#include "src/data/data_files.h"
#include "src/formats/checkpoint.h"
#include "src/formats/text_file.h"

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
  for (std::optional<fs::path>* path :
       {&config.init_from, &config.base, &data.path, &data.val_path}) {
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

/// Release 1 gave the byte tokenizer any file, where only text is taken now.
bool needs_bytes(const DataConfig& data) {
  if (data.tokenizer && data.tokenizer->kind != Tokenizer::Kind::bytes) return false;
  for (const std::optional<fs::path>& path : {data.path, data.val_path}) {
    if (!path || InputFile::is_pipe(*path) || !names_any_file(*path)) continue;
    DataFiles files;
    try {
      files = find_data_files(*path, nullptr);
      if (files.are_tokens) continue;
      for (const InputFile& file : files.inputs) stream_text(file, [](std::string_view) {});
    } catch (const InputError&) {
      return !files.inputs.empty();  // or else the run will say why there are none
    }
  }
  return false;
}

/// The releases before the keys below read every run's records in this one way.
void keep_old_layout(DataConfig& data) {
  data.split = Split::tail;
  data.layout.layout = Layout::plain;
  data.layout.special_tokens = SpecialNames::parse;
  data.ignore_fields = {"*"};
}

}  // namespace

void note_place(Config& config, const fs::path& run) {
  config.stored_in = input_paths(config).empty() ? std::nullopt : std::optional{folder_above(run)};
}

bool has_every_key(const Config& config) {
  return config.origins.contains("data.synthetic") && config.origins.contains("kernels.norm");
}

void adapt_if_stored(Config& config, const fs::path& file, bool reads_as_release_1) {
  const std::optional<fs::path> run = run_that_stored(file);
  if (run && config.stored_in && *config.stored_in != folder_above(*run)) {
    follow_move(config, *config.stored_in, folder_above(*run));
  }
  if (run) note_place(config, *run);
  if (run && has_every_key(config) && !config.origins.contains("data.split"))
    keep_old_layout(config.data);
  if (run && has_every_key(config) && !config.origins.contains("data.span_epochs"))
    config.data.span_epochs = true;
  // Release 1 knew no records.
  const bool is_of_release_1 =
      run && has_every_key(config) && !config.origins.contains("data.format");
  if (is_of_release_1) config.data.format = DataFormat::text;
  if ((is_of_release_1 || reads_as_release_1) && needs_bytes(config.data)) {
    config.data.format = DataFormat::bytes;
  }
}

}  // namespace hs
