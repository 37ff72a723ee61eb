#include "run/data/run_files.h"

#include <set>

namespace hs {
namespace {

namespace fs = std::filesystem;

DataFiles find(const Config& config, const std::string& key, const std::optional<fs::path>& path,
               const Logger& log) {
  if (!path) return {};
  if (config.ranks.count() > 1 && InputFile::is_pipe(*path)) {
    config.reject(key, "is a pipe, which only one rank could read; save it to a file");
  }
  return blaming(config, key, [&] {
    return find_data_files(*path, log, {config.data.format == DataFormat::bytes});
  });
}

fs::path real_path(const InputFile& file) {
  std::error_code none;  // as for a pipe
  const fs::path real = fs::canonical(file.path(), none);
  return none ? file.path() : real;
}

/// As when `val_path` is inside the folder `path`. Naming the same files twice is taken as meant.
void leave_out_validation(RunFiles& files, const Logger& log) {
  if (files.training.inputs.empty() || files.validation.inputs.empty()) return;
  std::set<fs::path> held_out;
  for (const InputFile& file : files.validation.inputs) held_out.insert(real_path(file));
  std::vector<InputFile> rest = files.training.inputs;
  std::erase_if(rest, [&](const InputFile& file) { return held_out.contains(real_path(file)); });
  if (rest.empty()) {
    warn(log,
         "data.val_path names every file of data.path, so the validation loss is of data that the "
         "model has trained on");
  } else {
    files.training.inputs = rest;
  }
}

}  // namespace

std::string RunFiles::fingerprint() const {
  if (training.inputs.empty() && validation.inputs.empty()) return "";
  const DataHashes trained = hashes_of(training);
  const DataHashes held_out = hashes_of(validation);
  const char* plus = validation.inputs.empty() ? "" : "+";
  return concatenate(trained.contents, plus, held_out.contents, '/', trained.with_names, plus,
                     held_out.with_names);
}

bool is_other_data(std::string_view stored, std::string_view now) {
  if (stored.empty() || now.empty()) return false;
  const size_t slash = now.find('/');
  const bool is_of_release_2 = stored.find('/') == std::string_view::npos;
  return is_of_release_2 ? stored != now.substr(slash + 1)
                         : !stored.starts_with(now.substr(0, slash + 1));
}

RunFiles find_run_files(const Config& config, const Logger& log) {
  const DataConfig& data = config.data;
  RunFiles files{.training = find(config, "data.path", data.path, log)};
  files.validation = data.val_path == data.path ? files.training
                                                : find(config, "data.val_path", data.val_path, log);
  leave_out_validation(files, log);
  return files;
}

}  // namespace hs
