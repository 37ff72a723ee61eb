#include "models/loading/lora_file.h"

#include "models/loading/folder.h"
#include "models/loading/hub.h"
#include "models/shared/model_shape.h"
#include "src/base/files.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/checkpoint.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// Where the run of a checkpoint has kept its base, if it has.
std::optional<fs::path> kept_base(const fs::path& checkpoint) {
  std::error_code absent;
  const fs::path kept = fs::canonical(checkpoint / ".." / kKeptBase, absent);
  const bool is_there = !absent &&
                        kept.parent_path() == checkpoints_of(kept.parent_path().parent_path()) &&
                        fs::exists(kept / Checkpoint::kManifest);
  return is_there ? std::optional{kept} : std::nullopt;
}

fs::path find_base(const JsonInput& json, const fs::path& checkpoint) {
  if (const auto kept = kept_base(checkpoint)) return *kept;
  std::error_code absent;
  const fs::path whole = json["folder"].text();
  const fs::path moved = fs::canonical(checkpoint / json["relative_folder"].text(), absent);
  return fs::is_directory(whole, absent) || moved.empty() ? whole : moved;
}

}  // namespace

bool holds_adapters(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(folder / kLoraFile, absent) ||
         fs::exists(folder / hugging_face::kPeftConfigFile, absent);
}

BaseReference BaseReference::to(const fs::path& folder) {
  require(!holds_adapters(folder), folder.native(),
          "it holds adapters itself, so it cannot be the base of others");
  return {fs::canonical(folder), public_name(fs::canonical(folder))};
}

BaseReference BaseReference::with_checksums() const {
  BaseReference base = *this;
  if (!checksums.empty()) return base;
  base.checksums = file_checksums(folder, hugging_face::weight_files(folder));
  return base;
}

void BaseReference::check() const {
  constexpr const char* kCure = "; name the right one with --base, or with model.base to train";
  std::error_code absent;
  require(fs::is_directory(folder, absent), folder.native(),
          "the model that the adapters were trained on is not there", kCure);
  require(checksums.empty() || to(folder).with_checksums().checksums == checksums, folder.native(),
          "its weights are not those that the adapters were trained on", kCure);
}

void BaseReference::keep_in(const fs::path& checkpoints) const {
  const fs::path kept = checkpoints / kKeptBase;
  if (!fs::exists(folder / Checkpoint::kManifest) ||
      (fs::exists(kept) && fs::equivalent(folder, kept)))
    return;
  const Checkpoint source{folder};
  Checkpoint::write(kept, [&](const fs::path& staging) {
    for (const fs::directory_entry& file : fs::directory_iterator{folder}) {
      const std::string file_name = file.path().filename();
      if (!source.has(file_name) || file_name == Checkpoint::kStepState) continue;
      std::error_code no_link;
      fs::create_hard_link(fs::canonical(file), staging / file_name, no_link);
      if (!no_link) continue;
      write_whole_file(staging / file_name, FileBytes{file}.view());
    }
  });
}

bool BaseReference::is_kept() const { return kept_base(folder) == folder; }

LoraFile LoraFile::read(const fs::path& path) {
  const JsonInput json = JsonInput::read(path);
  LoraFile file{{.rank = json["rank"].integer(1, limits::kLoraRank),
                 .alpha = json["alpha"].positive_number()},
                {find_base(json["base"], path.parent_path())}};
  const JsonInput base_name = json["base"]["name"];
  file.base.name = base_name ? base_name.text() : public_name(json["base"]["folder"].text());
  for (const JsonInput& target : json["targets"].items()) {
    file.options.targets.push_back(read_named<LoraTarget>(target));
  }
  for (const JsonInput& id : json["tokens"] ? json["tokens"].items() : std::vector<JsonInput>{}) {
    file.options.tokens.push_back(static_cast<int32_t>(id.integer()));
  }
  for (const auto& [name, checksum] : json["base"]["xxh64"].members()) {
    file.base.checksums[name] = checksum.text();
  }
  if (json[kFrozenType]) file.frozen_dtype = read_named<FrozenType>(json[kFrozenType]);
  return file;
}

void LoraFile::with_checked_base(const std::function<void()>& read) const {
  if (!base_check.valid())
    base_check =
        std::async(std::launch::async | std::launch::deferred, &BaseReference::check, base);
  try {
    read();
  } catch (const InputError&) {
    base_check.get();  // which knows the cause better
    throw;
  }
  base_check.get();
}

void LoraFile::write(const fs::path& path) const {
  Json targets = Json::array();
  for (const LoraTarget target : options.targets) targets.push_back(name_in_files(target));
  const fs::path folder = kept_base(path.parent_path()).value_or(base.folder);
  const Json reference{{"name", base.name},
                       {"folder", folder.string()},
                       {"relative_folder", fs::relative(folder, path.parent_path()).string()},
                       {"xxh64", base.checksums}};
  write_whole_file(path, to_document({{"rank", options.rank},
                                      {"alpha", number(options.effective_alpha())},
                                      {"targets", targets},
                                      {"tokens", options.tokens},
                                      {kFrozenType, name_in_files(frozen_dtype)},
                                      {"base", reference}}));
}

}  // namespace hs
