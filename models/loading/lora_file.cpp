#include "models/loading/lora_file.h"

#include "models/loading/folder.h"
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

fs::path find_base(const JsonInput& json, const fs::path& checkpoint) {
  std::error_code absent;
  const fs::path whole = json["folder"].text();
  const fs::path moved = fs::canonical(checkpoint / json["relative_folder"].text(), absent);
  return fs::is_directory(whole, absent) || moved.empty() ? whole : moved;
}

}  // namespace

BaseReference BaseReference::to(const fs::path& folder) {
  require(!fs::exists(folder / kLoraFile), folder.native(),
          "it holds adapters itself, so it cannot be LoRA's base; export it, which merges them, "
          "and start from the export");
  BaseReference base{fs::canonical(folder)};
  for (const std::string& name : hugging_face::weight_files(folder)) {
    base.checksums[name] = file_checksum(folder / name);
  }
  return base;
}

void BaseReference::check() const {
  constexpr const char* kCure =
      "; name the right one with --base, or with model.init_from to resume";
  std::error_code absent;
  require(fs::is_directory(folder, absent), folder.native(),
          "the model that the adapters were trained on is not there", kCure);
  require(to(folder).checksums == checksums, folder.native(),
          "its weights are not those that the adapters were trained on", kCure);
}

LoraFile LoraFile::read(const fs::path& path) {
  const JsonInput json = JsonInput::read(path);
  LoraFile file{{.rank = json["rank"].integer(1, limits::kLoraRank),
                 .alpha = json["alpha"].positive_number()},
                {find_base(json["base"], path.parent_path())}};
  for (const JsonInput& target : json["targets"].items()) {
    file.options.targets.push_back(read_named<LoraTarget>(target));
  }
  for (const auto& [name, checksum] : json["base"]["xxh64"].members()) {
    file.base.checksums[name] = checksum.text();
  }
  return file;
}

void LoraFile::write(const fs::path& path) const {
  Json targets = Json::array();
  for (const LoraTarget target : options.targets) targets.push_back(name_in_files(target));
  const Json reference{{"folder", base.folder.string()},
                       {"relative_folder", fs::relative(base.folder, path.parent_path()).string()},
                       {"xxh64", base.checksums}};
  write_whole_file(path, to_document({{"rank", options.rank},
                                      {"alpha", number(options.effective_alpha())},
                                      {"targets", targets},
                                      {"base", reference}}));
}

}  // namespace hs
