#include "halfstep/saved_model.h"

#include <algorithm>
#include <cctype>

#include "models/adapters/lora_file.h"
#include "models/adapters/sites.h"
#include "models/hugging_face/folder.h"
#include "models/transformer/checkpoint_files.h"
#include "models/transformer/finite.h"
#include "models/transformer/model_shape.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/checkpoint.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// For a path that looks like a name on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B.
std::string advice_on_download(const fs::path& path) {
  const std::string name = path.string();
  const auto is_usual = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  std::error_code absent;
  const bool could_be = !name.empty() && std::ranges::all_of(name, is_usual) &&
                        std::ranges::count(name, '/') <= 1 && !fs::exists(*path.begin(), absent);
  if (!could_be) return "";
  return concatenate(". If this is a model on the Hub, download it first: hf download ", name,
                     " --local-dir ", path.filename().string());
}

/// Null for a Hugging Face folder.
std::shared_ptr<const Checkpoint> checkpoint_at(const fs::path& path, const Logger& log,
                                                RunCheckpoint which) {
  std::error_code unknown;
  if (!fs::is_directory(path, unknown)) {
    refuse(path.native(),
           "there is no such folder; a model is a checkpoint, a run's folder or a downloaded "
           "Hugging Face folder",
           advice_on_download(path));
  }
  require_finished(path);
  if (which == RunCheckpoint::best) return std::make_shared<Checkpoint>(best_checkpoint(path, log));
  if (fs::exists(path / Checkpoint::kManifest)) return std::make_shared<Checkpoint>(path);
  require(!fs::exists(path / hugging_face::kPeftConfigFile), path.native(),
          "it holds adapters for peft, which are not read; name the run that trained them, or a "
          "model that they were merged into");
  if (fs::exists(path / hugging_face::kConfigFile)) return nullptr;
  const std::optional<Checkpoint> newest = newest_whole_checkpoint(path, log);
  if (!newest) {
    refuse(path.native(), "it holds no ", Checkpoint::kManifest, ", no checkpoints and no ",
           hugging_face::kConfigFile);
  }
  return std::make_shared<Checkpoint>(*newest);
}

TransformerConfig shape_in(const Checkpoint& checkpoint) {
  require(checkpoint.has(Checkpoint::kShape), checkpoint.folder().native(), "it has no ",
          Checkpoint::kShape,
          ", so it is of a program's own model, which only that program can build");
  return read_model_shape(checkpoint.file(Checkpoint::kShape));
}

}  // namespace

SavedModel::SavedModel(const fs::path& path, const Logger& log, RunCheckpoint which)
    : checkpoint_(checkpoint_at(path, log, which)),
      folder_(checkpoint_ ? checkpoint_->folder() : path),
      config_(checkpoint_ ? shape_in(*checkpoint_) : hugging_face::read_config(folder_)) {
  if (checkpoint_ && checkpoint_->has(kLoraFile)) {
    lora_ = std::make_shared<LoraFile>(LoraFile::read(checkpoint_->file(kLoraFile)));
  }
  if (config_.labels > 0) {
    labels_ = checkpoint_ ? read_model_labels(checkpoint_->file(Checkpoint::kShape))
                          : hugging_face::read_labels(folder_, config_.labels);
  }
}

void SavedModel::set_labels(const std::vector<std::string>& labels) {
  require(is_bert(config_.architecture), folder_.native(), "only a BERT can have labels");
  require(labels.size() >= 2 && std::ssize(labels) <= limits::kLabels, folder_.native(),
          "a classifier has from 2 to ", limits::kLabels, " labels, and not ", labels.size());
  has_new_classifier_ |= labels != labels_;
  labels_ = labels;
  config_.labels = std::ssize(labels);
}

WeightMismatch SavedModel::mismatch() const {
  if (!checkpoint_) return hugging_face::mismatch(folder_, config_, has_new_classifier_);
  if (!has_new_classifier_) return {};
  return {{"classifier"}, {"classifier.bias", "classifier.weight"}};
}

std::optional<Tokenizer> SavedModel::tokenizer() const {
  if (checkpoint_) return tokenizer_in(*checkpoint_);
  if (!Tokenizer::is_in_folder(folder_)) return std::nullopt;
  return Tokenizer::from_folder(folder_);
}

std::optional<LoraOptions> SavedModel::lora() const {
  return lora_ ? std::optional{lora_->options} : std::nullopt;
}

fs::path SavedModel::base() const { return lora_ ? lora_->base.folder : fs::path{}; }

void SavedModel::set_base(const fs::path& folder) {
  require(lora_ != nullptr, folder_.native(), "it holds no adapters, so it has no base");
  lora_ = std::make_shared<LoraFile>(
      LoraFile{lora_->options, {SavedModel{folder}.folder(), lora_->base.checksums}});
}

void SavedModel::load_into(const Parameters& parameters) const {
  if (lora_) {
    lora_->base.check();
    SavedModel adapted{base()};
    if (!labels_.empty()) adapted.set_labels(labels_);
    adapted.load_weights(parameters);
    load_adapters(parameters);
  } else {
    load_weights(parameters);
  }
  if (const auto name = first_non_finite(parameters))
    refuse(folder_.native(), "the weight ", *name, " is not finite");
}

void SavedModel::load_weights(const Parameters& parameters) const {
  if (!checkpoint_) {
    hugging_face::load_weights(folder_, config_, has_new_classifier_, parameters);
    return;
  }
  std::vector<NamedTensor> weights = parameters.all();
  std::erase_if(weights, [](const NamedTensor& one) { return is_adapter_weight(one.name); });
  read_checkpoint(weights);
}

void SavedModel::load_adapters(const Parameters& parameters) const {
  std::vector<NamedTensor> trained = parameters.all();
  std::erase_if(trained,
                [&](const NamedTensor& one) { return !is_trained_by_lora(one.name, config_); });
  if (std::ranges::any_of(trained, is_adapter_weight, &NamedTensor::name)) {
    read_checkpoint(trained);
    return;
  }
  const LoraOptions& options = lora_->options;
  const std::vector<AdapterSite> sites = adapter_sites(config_, options.targets);
  const size_t first = trained.size();
  for (const AdapterSite& site : sites) {
    trained.push_back({site.a(), Tensor::zeros(parameters.context(), {options.rank, site.inputs})});
    trained.push_back({site.b(), Tensor::zeros(parameters.context(), {site.rows, options.rank})});
  }
  read_checkpoint(trained);
  for (size_t i = 0; i < sites.size(); ++i) {
    merge_adapter(parameters.at(sites[i].weight), sites[i], trained[first + (2 * i)].tensor,
                  trained[first + (2 * i) + 1].tensor, options.scale());
  }
}

void SavedModel::read_checkpoint(const std::vector<NamedTensor>& weights) const {
  read_exactly(*checkpoint_, weights,
               has_new_classifier_ ? std::optional{kClassifier} : std::nullopt);
}

}  // namespace hs
