#include "halfstep/saved_model.h"

#include "halfstep/safetensors.h"
#include "models/hugging_face/folder.h"
#include "models/transformer/finite.h"
#include "models/transformer/model_shape.h"
#include "src/base/require.h"
#include "src/formats/checkpoint.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// For a run's folder, `held` gets the checkpoint.
fs::path model_folder(const fs::path& path, const Logger& log, std::shared_ptr<const void>& held) {
  std::error_code unknown;
  require(fs::is_directory(path, unknown), path.native(),
          "there is no such folder; a model is a checkpoint, a run's folder or a downloaded "
          "Hugging Face folder");
  require_finished(path);
  if (fs::exists(path / Checkpoint::kManifest) || fs::exists(path / hugging_face::kConfigFile)) {
    return path;
  }
  const std::optional<Checkpoint> newest = newest_whole_checkpoint(path, log);
  if (!newest) {
    refuse(path.native(), "it holds no ", Checkpoint::kManifest, ", no checkpoints and no ",
           hugging_face::kConfigFile);
  }
  held = std::make_shared<Checkpoint>(*newest);
  return newest->folder();
}

TransformerConfig shape_in(const Checkpoint& checkpoint) {
  require(checkpoint.has(Checkpoint::kShape), checkpoint.folder().native(), "it has no ",
          Checkpoint::kShape,
          ", so it is of a program's own model, which only that program can build");
  return read_model_shape(checkpoint.file(Checkpoint::kShape));
}

}  // namespace

SavedModel::SavedModel(const fs::path& path, const Logger& log)
    : folder_(model_folder(path, log, held_)),
      is_checkpoint_(fs::exists(folder_ / Checkpoint::kManifest)),
      config_(is_checkpoint_ ? shape_in(Checkpoint{folder_}) : hugging_face::read_config(folder_)) {

}

std::optional<Tokenizer> SavedModel::tokenizer() const {
  if (is_checkpoint_) {
    const Checkpoint checkpoint{folder_};
    if (!checkpoint.has(Checkpoint::kTokenizer)) return std::nullopt;
    return Tokenizer::from_file(checkpoint.file(Checkpoint::kTokenizer));
  }
  const fs::path path = folder_ / hugging_face::kTokenizerFile;
  return fs::exists(path) ? std::optional{Tokenizer::from_file(path)} : std::nullopt;
}

void SavedModel::load_into(const Parameters& parameters) const {
  if (is_checkpoint_) {
    SafetensorsFile{Checkpoint{folder_}.file(Checkpoint::kWeights)}.read_into(parameters.all());
  } else {
    hugging_face::load_weights(folder_, config_, parameters);
  }
  if (const auto name = first_non_finite(parameters))
    refuse(folder_.native(), "the weight ", *name, " is not finite");
}

}  // namespace hs
