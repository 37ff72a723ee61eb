#include "halfstep/saved_model.h"

#include <algorithm>
#include <set>

#include "halfstep/safetensors.h"
#include "models/loading/checkpoint_files.h"
#include "models/loading/folder.h"
#include "models/loading/hub.h"
#include "models/loading/kept_settings.h"
#include "models/loading/lora_file.h"
#include "models/loading/peft_import.h"
#include "models/loading/rounding_loss.h"
#include "models/shared/model_shape.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/checkpoint.h"
#include "src/nn/initialization.h"
#include "src/ops/finite.h"
#include "src/tokenizer/tokenizer_files.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// For a path that looks like a name on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B.
std::string advice_on_download(const fs::path& path) {
  const std::string name = path.string();
  std::error_code absent;
  if (!is_hub_id(name) || fs::exists(*path.begin(), absent)) return "";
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
  if (fs::exists(path / hugging_face::kConfigFile) || holds_adapters(path)) return nullptr;
  const std::optional<Checkpoint> newest =
      newest_whole_checkpoint(path, log, Checkpoint::Use::model);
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

/// What changes from the `stored` model to one of `config`, which has a new classifier.
WeightMismatch change_of_head(const TransformerConfig& config, const TransformerConfig& stored) {
  const std::vector<Member> wanted = outline_of(config).members();
  std::set<std::string> unused;
  for (const Member& member : outline_of(stored).members()) unused.insert(member.name);
  WeightMismatch mismatch;
  for (const Member& member : wanted) {
    const bool is_kept = member.layer() != kClassifier && unused.erase(member.name) > 0;
    if (!is_kept && member.name.ends_with(".weight")) mismatch.new_layers.push_back(member.layer());
  }
  mismatch.left_out = {unused.begin(), unused.end()};
  return mismatch;
}

/// What a checkpoint of adapters holds of the model: those, and any classifier.
std::vector<Member> all_but_the_body(const Scope& outline) {
  std::vector<Member> members = outline.members();
  std::erase_if(members, [](const Member& member) { return member.owner == Owner::body; });
  return members;
}

/// The adapters that the tensors of `trained` make, by the name of their weight.
std::map<std::string, std::vector<LoraAdapter>> adapters_among(const std::vector<Member>& trained,
                                                               const Scope& outline,
                                                               const LoraOptions& options) {
  std::map<std::string, Tensor> tensors;
  for (const Member& member : trained) tensors[member.name] = member.tensor;
  std::map<std::string, std::vector<LoraAdapter>> adapters;
  for (const AdapterSite& site : adapter_sites(outline, options.targets)) {
    adapters[site.weight.name].push_back(
        {tensors[site.a()], tensors[site.b()], site.projection.first_row, options.scale()});
  }
  for (const Member& table : token_tables(outline, options)) {
    adapters[table.name].push_back(
        token_adapter(tensors[table.layer() + kTokenRows], options.tokens, table.shape[0]));
  }
  return adapters;
}

void require_finite(const Scope& scope, const fs::path& folder) {
  for (const Member& member : scope.members()) {
    if (member.owner == Owner::other_model) continue;
    require(is_finite(member.tensor), folder.native(), "the weight ", member.name,
            " is not finite");
  }
}

}  // namespace

SavedModel::SavedModel(const fs::path& path, const Logger& log, RunCheckpoint which,
                       const fs::path& base)
    : checkpoint_(checkpoint_at(path, log, which)),
      folder_(checkpoint_ ? checkpoint_->folder() : path) {
  if (!checkpoint_ && holds_adapters(folder_)) {
    open_peft(base);
    return;
  }
  config_ = checkpoint_ ? shape_in(*checkpoint_) : hugging_face::read_config(folder_);
  config_.settings = read_folder_settings(folder_, checkpoint_ != nullptr, config_);
  stored_ = config_;
  if (checkpoint_ && checkpoint_->has(kLoraFile)) {
    lora_ = std::make_shared<LoraFile>(LoraFile::read(checkpoint_->file(kLoraFile)));
  }
  if (config_.labels > 0) {
    labels_ = checkpoint_
                  ? read_model_labels(checkpoint_->file(Checkpoint::kShape))
                  : hugging_face::read_labels(folder_ / hugging_face::kConfigFile, config_.labels);
  }
  if (!base.empty()) set_base(base);
}

void SavedModel::open_peft(const fs::path& base) {
  peft_ = std::make_shared<PeftAdapters>(folder_, base);
  const SavedModel& adapted = peft_->base();
  const fs::path place = fs::canonical(adapted.folder());
  lora_ = std::make_shared<LoraFile>(
      LoraFile{peft_->options(), {place, public_name(place)}, peft_->frozen_dtype()});
  config_ = adapted.config();
  labels_ = adapted.labels();
  stored_ = config_;
}

void SavedModel::set_labels(const std::vector<std::string>& labels, HeadKind head) {
  if (labels.empty()) head = HeadKind::one_label;
  require(labels.empty() || config_.inputs().kind != ModelKind::encoder_decoder, folder_.native(),
          "only an encoder or a decoder can have labels");
  require(head != HeadKind::tags || config_.inputs().kind == ModelKind::encoder, folder_.native(),
          "only an encoder can have tags");
  require(std::ssize(labels) <= limits::kLabels, folder_.native(), "a classifier has up to ",
          limits::kLabels, " labels, and not ", labels.size());
  // A head that gives a number does so whatever the number is called.
  has_new_labels_ |= labels != labels_ && (labels.size() != 1 || labels_.size() != 1);
  has_new_labels_ |= (head == HeadKind::tags) != (config_.head == HeadKind::tags);
  labels_ = labels;
  config_.head = head;
  config_.labels = std::ssize(labels);
}

WeightMismatch SavedModel::mismatch() const {
  if (!checkpoint_ && !peft_) return hugging_face::mismatch(folder_, config_, has_new_labels_);
  return has_new_labels_ ? change_of_head(config_, stored_) : WeightMismatch{};
}

std::optional<Tokenizer> SavedModel::tokenizer() const {
  if (checkpoint_) return tokenizer_in(*checkpoint_);
  if (peft_ && !fs::exists(folder_ / Checkpoint::kTokenizer)) return peft_->base().tokenizer();
  if (!Tokenizer::is_in_folder(folder_)) return std::nullopt;
  return peft_ ? tokenizer_over(folder_, base()) : Tokenizer::from_folder(folder_);
}

std::optional<LoraOptions> SavedModel::lora() const {
  return lora_ ? std::optional{lora_->options} : std::nullopt;
}

FrozenType SavedModel::frozen_dtype() const {
  return lora_ ? lora_->frozen_dtype : FrozenType::automatic;
}

fs::path SavedModel::base() const { return lora_ ? lora_->base.folder : fs::path{}; }

void SavedModel::set_base(const fs::path& folder) {
  require(lora_ != nullptr, folder_.native(), "it holds no adapters, so it has no base");
  if (peft_) {
    open_peft(folder);
    return;
  }
  lora_ = std::make_shared<LoraFile>(
      LoraFile{lora_->options,
               {SavedModel{folder}.folder(), lora_->base.name, lora_->base.checksums},
               lora_->frozen_dtype});
}

std::string SavedModel::base_name() const { return lora_ ? lora_->base.name : ""; }

DType SavedModel::dtype() const {
  return checkpoint_ || lora_ ? DType::fp32
                              : hugging_face::stored_dtype(folder_, config_, has_new_labels_);
}

SavedModel SavedModel::base_model() const {
  SavedModel adapted{base()};
  adapted.set_labels(labels_, config_.head);
  return adapted;
}

RowReader SavedModel::stored_weights(const Context& context) const {
  if (lora_) {
    RowReader rows;
    lora_->with_checked_base([&] { rows = base_model().stored_weights(context); });
    return rows;
  }
  if (!checkpoint_) return hugging_face::row_reader(context, folder_, config_, has_new_labels_);
  return [context, file = SafetensorsFile{checkpoint_->file(Checkpoint::kWeights)},
          outline = outline_of(config_),
          new_layers = mismatch().new_layers](const std::string& name, int64_t first, int64_t end) {
    const Member member = outline.at(name);
    Tensor rows = Tensor::zeros(context, shape_of_rows(member.shape, first, end));
    if (std::ranges::count(new_layers, member.layer()) > 0) return rows;
    require(file.shape(name) == member.shape, "the checkpoint", name, " has shape ",
            file.shape(name), ", but the model needs ", member.shape);
    file.read_part(name, first * (rows.size() / rows.dim(0)), rows);
    return rows;
  };
}

WeightSource SavedModel::weight_source() const {
  require(mismatch().new_layers.empty(), folder_.native(),
          "it has been given a new head, so load it and export that model");
  const Context host{Device::cpu(), {.log = nullptr}};
  const RowReader stored = stored_weights(host);
  const Scope outline = outline_of(config_, lora());
  std::vector<Member> trained = lora_ ? all_but_the_body(outline) : std::vector<Member>{};
  for (Member& member : trained) {
    member.tensor = member.owner == Owner::adapter ? Tensor::zeros(host, member.shape)
                                                   : stored(member.name, 0, member.shape[0]);
  }
  if (lora_) read_checkpoint(trained);
  Parameters small{host};
  for (const Member& member : trained) small.add(member.name, member.tensor);
  for (const auto& [name, shape] : extra_tensors()) small.add(name, Tensor::zeros(host, shape));
  load_extra_tensors(small);
  require_finite(small, folder_);

  const auto rows = [=, folder = folder_, type = frozen_dtype()](const std::string& name,
                                                                 int64_t first, int64_t end) {
    const auto own = std::ranges::find(trained, name, &Member::name);
    if (own != trained.end()) return slice(own->tensor, first, end);
    Tensor values = stored(name, first, end);
    require(is_finite(values), folder.native(), "the weight ", name, " is not finite");
    round_as_quantized(outline.at(name), values, type);
    return values;
  };
  WeightSource source{host, rows};
  if (lora_) source.adapters = adapters_among(trained, outline, lora_->options);
  source.extras = {small.all().begin() + std::ssize(trained), small.all().end()};
  if (frozen_dtype() != FrozenType::automatic)
    source.notes = {{"base", base_name()}, {kFrozenType, name_in_files(frozen_dtype())}};
  return source;
}

std::shared_ptr<Backbone> SavedModel::load(const Scope& scope, const TransformerConfig& config,
                                           const std::optional<LoraOptions>& lora,
                                           const std::function<void()>& freeze) const {
  std::shared_ptr<Backbone> model;
  Parameters parameters = scope.parameters();
  const auto build = [&] {
    model = make_model(scope, config, lora);
    if (freeze) freeze();
    if (lora) quantize_frozen(scope, frozen_dtype());
  };
  with_deferred_initialization(parameters, build, [&] { load_into(scope); });
  return model;
}

void SavedModel::load_into(const Scope& scope) const {
  require_outline(scope, outline_of(config_), folder_.native(),
                  "it has no tensor for the parameter ");
  if (lora_) {
    lora_->with_checked_base([&] { base_model().load_weights(scope); });
    round_as_quantized(scope, frozen_dtype());
    load_adapters(scope);
  } else {
    load_weights(scope);
  }
  require_finite(scope, folder_);
}

void SavedModel::load_weights(const Scope& scope) const {
  if (!checkpoint_) {
    hugging_face::load_weights(folder_, config_, has_new_labels_, scope);
    return;
  }
  std::vector<Member> weights = outline_of(config_).members();
  for (Member& weight : weights) weight.tensor = scope.at(weight.name).tensor;
  read_checkpoint(weights);
}

void SavedModel::load_adapters(const Scope& scope) const {
  const LoraOptions& options = lora_->options;
  const bool keeps_them = std::ranges::count(scope.members(), Owner::adapter, &Member::owner) > 0;
  const Scope outline = outline_of(config_, options);
  std::vector<Member> trained = all_but_the_body(outline);
  for (Member& member : trained) {
    const bool is_merged = member.owner == Owner::adapter && !keeps_them;
    member.tensor =
        is_merged ? Tensor::zeros(scope.context(), member.shape) : scope.at(member.name).tensor;
  }
  read_checkpoint(trained);
  if (keeps_them) return;
  RoundingLoss loss;
  for (const auto& [name, adapters] : adapters_among(trained, outline, options)) {
    const Tensor weight = scope.at(name).tensor;
    // A frozen weight gives up its master when the first optimizer is made.
    const DType stored = weight.requires_grad() ? weight.dtype() : scope.parameters().amp().dtype();
    for (const LoraAdapter& adapter : adapters) loss.merge(weight, adapter, stored);
  }
  loss.require_small(
      folder_, "the merged adapters",
      "keep them apart, as SavedModel::load and a lora.rank above 0 do, or the weights in fp32");
}

std::map<std::string, Shape> SavedModel::extra_tensors() const {
  const fs::path path = folder_ / (checkpoint_ ? Checkpoint::kWeights : hugging_face::kHeadFile);
  if (!checkpoint_ && !fs::exists(path)) return {};
  const SafetensorsFile file{path};
  std::map<std::string, Shape> extra;
  for (const std::string& name : file.names()) extra[name] = file.shape(name);
  for (const Member& member : outline_of(stored_, lora()).members()) extra.erase(member.name);
  return extra;
}

void SavedModel::load_extra_tensors(const Scope& scope) const {
  const std::map<std::string, Shape> extra = extra_tensors();
  std::vector<NamedTensor> wanted;
  for (const Member& member : scope.members()) {
    if (extra.contains(member.name)) wanted.push_back({member.name, member.tensor});
  }
  if (wanted.empty()) return;
  const fs::path path =
      checkpoint_ ? checkpoint_->file(Checkpoint::kWeights) : folder_ / hugging_face::kHeadFile;
  SafetensorsFile{path}.read_into(wanted);
}

void SavedModel::read_checkpoint(const std::vector<Member>& members) const {
  const std::vector<std::string> new_layers = mismatch().new_layers;
  std::vector<NamedTensor> weights;
  for (const Member& member : members) {
    const bool is_new =
        member.owner == Owner::classifier && std::ranges::count(new_layers, member.layer()) > 0;
    if (!is_new) weights.push_back({member.name, member.tensor});
  }
  peft_ ? peft_->read_into(weights)
        : SafetensorsFile{checkpoint_->file(Checkpoint::kWeights)}.read_into(weights);
}

}  // namespace hs
