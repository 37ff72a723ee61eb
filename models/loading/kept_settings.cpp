#include "models/loading/kept_settings.h"

#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "src/base/files.h"
#include "src/base/folders.h"
#include "src/base/limits.h"
#include "src/base/utf8.h"
#include "src/formats/text_file.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// A checkpoint's name for config.json, which would make it look like a Hugging Face folder.
constexpr const char* kSourceConfig = "source_config.json";

/// These speak of the source's files or its head, or may contradict the keys of an export.
constexpr std::array kOutdatedKeys{"_name_or_path",
                                   "transformers_version",
                                   "dtype",
                                   "auto_map",
                                   "tokenizer_class",
                                   "id2label",
                                   "label2id",
                                   "num_labels",
                                   "_num_labels",
                                   "problem_type",
                                   "finetuning_task",
                                   "rope_parameters",
                                   "rope_scaling",
                                   "rope_theta",
                                   "sliding_window",
                                   "use_sliding_window",
                                   "layer_types",
                                   "hidden_size",
                                   "num_hidden_layers",
                                   "num_attention_heads",
                                   "max_position_embeddings",
                                   hugging_face::kMergedInto};

std::string flat_name(const std::string& name) { return replace_all(name, "/", "--"); }

/// The folders of the steps that follow the model, such as 1_Pooling.
std::vector<std::string> module_folders(const fs::path& folder) {
  std::vector<std::string> names;
  for (const JsonInput& step : JsonInput::read(folder / kSentenceModules).items()) {
    const std::string& name = step["path"].text();
    if (name.empty()) continue;
    if (!is_plain_name(name)) step["path"].reject("but must name a folder beside this file");
    names.push_back(name);
  }
  return names;
}

void read_sentence_files(FolderSettings& settings) {
  const auto read = [&](const std::string& name) {
    const fs::path path = settings.path_of(name);
    if (fs::is_regular_file(path)) settings.files[name] = read_file(path, limits::kTokenizerBytes);
  };
  read(kSentenceModules);
  if (settings.files.empty()) return;
  read(kSentenceConfig);
  for (const char* family : {"bert", "roberta", "distilbert", "xlm-roberta"})
    read(concatenate("sentence_", family, "_config.json"));
  for (const std::string& step : module_folders(settings.folder)) {
    for (const char* file : {"/config.json", "/model.safetensors", "/pytorch_model.bin"})
      read(step + file);
  }
}

}  // namespace

fs::path FolderSettings::path_of(const std::string& name) const {
  return folder / (is_checkpoint ? flat_name(name) : name);
}

std::shared_ptr<const FolderSettings> read_folder_settings(const fs::path& folder,
                                                           bool is_checkpoint,
                                                           const TransformerConfig& shape) {
  const fs::path path = folder / (is_checkpoint ? kSourceConfig : hugging_face::kConfigFile);
  const bool is_there = fs::exists(path);  // or else it has the family's defaults
  if (!is_there && shape.inputs().kind == ModelKind::decoder) return nullptr;
  const std::string text = is_there ? read_document(path, limits::kJsonBytes) : "{}";
  const JsonInput json = JsonInput::parse(text, path);
  FolderSettings settings{folder, is_checkpoint, Json::parse(text)};
  for (const char* key : kOutdatedKeys) settings.config.erase(key);
  settings.dropout =
      (shape.family ? shape.family : family_named(json["model_type"]))->read_dropout(json);
  read_sentence_files(settings);
  return std::make_shared<const FolderSettings>(std::move(settings));
}

void write_folder_settings(const fs::path& folder, bool is_checkpoint,
                           const FolderSettings& settings) {
  if (is_checkpoint) write_whole_file(folder / kSourceConfig, to_document(settings.config));
  for (const auto& [name, contents] : settings.files) {
    const fs::path path = folder / (is_checkpoint ? flat_name(name) : name);
    fs::create_directory(path.parent_path());
    write_whole_file(path, contents);
  }
}

}  // namespace hs
