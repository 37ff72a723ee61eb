#include "models/loading/peft_import.h"

#include <algorithm>
#include <cmath>

#include "halfstep/autocast.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/loading/hub.h"
#include "models/loading/lora_file.h"
#include "models/shared/config_fields.h"
#include "models/shared/model_shape.h"
#include "src/base/limits.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using namespace hugging_face;

constexpr const char* kMergeInPeft =
    "merge the adapters with peft's merge_and_unload, and use that model";

/// Those that are followed, those that the tensors show, and those that matter only in training.
constexpr std::array kKnownPeftKeys{"peft_type",
                                    "task_type",
                                    "base_model_name_or_path",
                                    "r",
                                    "lora_alpha",
                                    "alpha_pattern",
                                    "use_rslora",
                                    "trainable_token_indices",
                                    "init_lora_weights",
                                    "target_modules",
                                    "exclude_modules",
                                    "rank_pattern",
                                    "layers_to_transform",
                                    "layers_pattern",
                                    "modules_to_save",
                                    "bias",
                                    "fan_in_fan_out",
                                    "ensure_weight_tying",
                                    "lora_dropout",
                                    "inference_mode",
                                    "eva_config",
                                    "auto_mapping",
                                    "revision",
                                    "peft_version",
                                    "megatron_core",
                                    "qalora_group_size"};

void require_one_of(const JsonInput& value, std::initializer_list<std::string_view> known) {
  if (value.is_text() && std::ranges::count(known, value.text()) == 0)
    value.reject(kUnsupported, "; ", kMergeInPeft);
}

JsonInput read_peft_config(const fs::path& folder) {
  JsonInput config = JsonInput::read(folder / kPeftConfigFile);
  require_one_of(config["peft_type"], {"LORA"});
  require_one_of(config["task_type"],
                 {"CAUSAL_LM", "SEQ_2_SEQ_LM", "SEQ_CLS", "TOKEN_CLS", "FEATURE_EXTRACTION"});
  // The others, such as PiSSA, take what they start with out of the base.
  require_one_of(config["init_lora_weights"], {"gaussian", "eva", "orthogonal"});
  for (const auto& [key, value] : config.members()) {
    if (value.is_set() && std::ranges::count(kKnownPeftKeys, key) == 0)
      value.reject(kUnsupported, "; ", kMergeInPeft);
  }
  require(fs::exists(folder / kPeftWeightsFile), folder.native(), "it holds no ", kPeftWeightsFile,
          "; adapters in any other format are not read");
  return config;
}

std::optional<fs::path> first_model_of(std::initializer_list<fs::path> places) {
  for (const fs::path& place : places) {
    std::error_code absent;
    if (fs::exists(place / kConfigFile, absent)) return place;
  }
  return std::nullopt;
}

fs::path find_peft_base(const JsonInput& name, const fs::path& folder) {
  constexpr const char* kCure = "name its folder with --base, or with model.base to train";
  if (!name.is_set()) name.reject("so the model that the adapters are for is not known; ", kCure);
  const fs::path path = name.text();
  const fs::path beside = folder / "..";
  const auto found = first_model_of(
      {path, beside / path, in_hub_cache(path).value_or(path), beside / path.filename()});
  if (found) return *found;
  name.reject("but no such model is on this machine; download it with hf download, or ", kCure);
}

SavedModel open_peft_base(const fs::path& path) {
  constexpr const char* kProblem = "it holds adapters itself, so it cannot be the base of others";
  require(!holds_adapters(path), path.native(),
          kProblem);  // before it is opened, since it may name itself
  SavedModel base{path};
  require(!base.lora(), path.native(), kProblem);
  return base;
}

/// peft takes a key for the end of a layer's name or, after a ^, for all of it.
bool names_layer(const std::string& key, const std::string& layer) {
  const std::string plain = replace_all(key, "\\.", ".");
  return layer == plain || '^' + layer == plain || layer.ends_with('.' + plain);
}

}  // namespace

std::optional<std::string> peft_base_to_fetch(const fs::path& folder) {
  std::error_code absent;
  if (!fs::exists(folder / kPeftConfigFile, absent)) return std::nullopt;
  const JsonInput config = read_peft_config(folder);
  const JsonInput name = config["base_model_name_or_path"];
  if (!name.is_set()) return std::nullopt;
  const fs::path path = name.text();
  const fs::path beside = folder / "..";
  if (first_model_of({path, beside / path, beside / path.filename()})) return std::nullopt;
  return name.text();
}

PeftAdapters::PeftAdapters(const fs::path& folder, const fs::path& base)
    : config_(read_peft_config(folder)),
      folder_(folder),
      file_(folder / kPeftWeightsFile),
      base_(open_peft_base(base.empty() ? find_peft_base(config_["base_model_name_or_path"], folder)
                                        : base)) {
  const std::shared_ptr<const Family> family = family_for_export(base_.config());
  for (const std::string& name : file_.names()) {
    const size_t start = name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0;
    unused_[family->whole_name(name.substr(start))] = name;
  }
  take_labels(*family);
  const std::vector<std::string> new_layers = base_.mismatch().new_layers;
  for (const Link& link : links_of(*family, base_.config())) {
    if (link.theirs.ends_with(".weight")) take_factors(link);
    if (link.ours.name == kTokenTable || link.ours.name == kHeadTable)
      take_table(link.their_layer(), link.ours.name);
    if (link.ours.owner != Owner::classifier) continue;
    const std::optional<std::string> stored = take(link.theirs);
    require(stored || std::ranges::count(new_layers, link.ours.layer()) == 0, folder.native(),
            "neither it nor its base has the tensor ", link.theirs);
    if (stored) head_[link.ours.name] = *stored;
  }
  if (base_.config().tie_embeddings) take_table(kTheirHead, kTokenTable);
  for (const auto& [theirs, stored] : unused_) {
    require(family->is_spare(theirs), folder.native(), "its tensor ", shortened(stored),
            " is for no layer that takes an adapter here; ", kMergeInPeft);
  }
  require(!options_.targets.empty(), folder.native(), "it holds no adapter for the model's layers");
  require(!token_rows_.contains(kHeadTable) ||
              std::ranges::count(options_.targets, LoraTarget::head) == 0,
          folder.native(), "its head has both an adapter and trained rows; ", kMergeInPeft);
  options_.alpha = scale_of("", config_["r"].integer(1)) * static_cast<float>(options_.rank);
}

FrozenType PeftAdapters::frozen_dtype() const {
  const JsonInput notes =
      JsonInput::parse(Json(file_.metadata()).dump(), folder_ / kPeftWeightsFile);
  return notes[kFrozenType] ? read_named<FrozenType>(notes[kFrozenType]) : FrozenType::automatic;
}

std::optional<std::string> PeftAdapters::take(const std::string& theirs) {
  const auto found = unused_.extract(theirs);
  return found ? std::optional{found.mapped()} : std::nullopt;
}

void PeftAdapters::take_labels(const Family& family) {
  const bool has_names = fs::exists(folder_ / kPeftLabelsFile);
  const JsonInput type = config_["task_type"];
  TransformerConfig shape = base_.config();
  if (has_names) shape.head = sequence_head_in(JsonInput::read(folder_ / kPeftLabelsFile));
  if (type && type.text() == "SEQ_CLS" && shape.head == HeadKind::tags)
    shape.head = HeadKind::one_label;
  if (type && type.text() == "TOKEN_CLS") shape.head = HeadKind::tags;
  const NameMap names = family.names(shape);
  if (!names.layers.contains(kClassifier)) return;
  const auto weight = unused_.find(names.layers.at(kClassifier) + ".weight");
  if (weight == unused_.end() || file_.shape(weight->second).empty()) return;
  const int64_t count = file_.shape(weight->second)[0];
  require(count <= limits::kLabels, folder_.native(), "its head has over ", limits::kLabels,
          " labels");
  if (!has_names && std::ssize(base_.labels()) == count && shape.head == base_.config().head)
    return;
  base_.set_labels(read_labels(folder_ / (has_names ? kPeftLabelsFile : kPeftConfigFile), count),
                   shape.head);
}

void PeftAdapters::take_factors(const Link& link) {
  const std::string layer = link.their_layer();
  const auto rows = std::ranges::find_if(link.ours.projections, [&](const Projection& one) {
    return one.first_row == link.first_row && one.rows == link.shape[0];
  });
  const bool is_in_head = link.ours.owner == Owner::classifier;  // there it is merged
  if (rows == link.ours.projections.end() && !is_in_head) return;
  const auto a = take(layer + ".lora_A.weight");
  const auto b = take(layer + ".lora_B.weight");
  if (!a && !b) return;
  if (!a || !b) refuse(folder_.native(), "it has only one of the two factors for ", layer);
  const int64_t rank = file_.shape(*a).empty() ? 0 : file_.shape(*a)[0];
  require(rank > 0 && rank <= limits::kLoraRank && file_.shape(*a) == Shape{rank, link.shape[1]} &&
              file_.shape(*b) == Shape{link.shape[0], rank},
          folder_.native(), "the factors for ", layer, " have the shapes ", file_.shape(*a),
          " and ", file_.shape(*b), ", but in ", base_.folder().string(), " that layer has ",
          link.shape);
  factors_[is_in_head ? link.ours.layer() : link.ours.name_of(*rows)] = {*a, *b,
                                                                         scale_of(layer, rank)};
  if (is_in_head) return;
  options_.rank = std::max(options_.rank, rank);
  if (std::ranges::count(options_.targets, rows->target) == 0)
    options_.targets.push_back(rows->target);
}

bool PeftAdapters::equals_base(const std::string& stored, const std::string& table) const {
  const Shape shape{base_.config().vocab_size, base_.config().dim};
  if (file_.shape(stored) != shape) return false;
  const RowReader base = base_.stored_weights(host_);
  bool is_same = true;
  for_each_row_range(shape, [&](int64_t first, int64_t end) {
    const Tensor rows = Tensor::zeros(host_, shape_of_rows(shape, first, end));
    file_.read_part(stored, first * shape[1], rows);
    is_same = is_same && rows.to_floats() == base(table, first, end).to_floats();
  });
  return is_same;
}

void PeftAdapters::take_table(const std::string& theirs, const std::string& ours) {
  // peft may save a table that it has not trained.
  for (const char* end : {".weight", ".base_layer.weight", ".token_adapter.base_layer.weight"}) {
    const std::optional<std::string> whole = take(theirs + end);
    require(!whole || equals_base(*whole, ours), folder_.native(), "its ", theirs,
            " was trained whole or resized, so it is no adapter; ", kMergeInPeft);
  }
  const std::optional<std::string> stored = take(theirs + kPeftTokenRows);
  if (!stored || token_rows_.contains(ours)) return;
  const JsonInput all = config_["trainable_token_indices"];
  TokenRows& rows = token_rows_[ours] = {*stored, {}};
  for (const auto& [key, ids] :
       all.is_list() ? std::vector{std::pair{theirs, all}} : all.members()) {
    if (!names_layer(key, theirs)) continue;
    for (const JsonInput& id : ids.items())
      rows.ids.push_back(static_cast<int32_t>(id.integer(0, base_.config().vocab_size - 1)));
  }
  if (file_.shape(*stored) != Shape{std::ssize(rows.ids), base_.config().dim})
    all.reject("but the rows of ", theirs, " have shape ", file_.shape(*stored));
  for (const int32_t id : rows.ids) {
    if (std::ranges::count(options_.tokens, id) == 0) options_.tokens.push_back(id);
  }
}

float PeftAdapters::scale_of(const std::string& layer, int64_t rank) const {
  const auto divisor = static_cast<float>(config_["use_rslora"].flag() ? std::sqrt(rank)
                                                                       : static_cast<double>(rank));
  if (const JsonInput pattern = config_["alpha_pattern"]) {
    for (const auto& [key, alpha] : pattern.members()) {
      if (key.find_first_of("*+?|[($") != std::string::npos || key.find("\\d") != std::string::npos)
        alpha.reject("but a key must be the end of a layer's name, and no regular expression");
      if (names_layer(key, layer)) return alpha.positive_number() / divisor;
    }
  }
  return config_["lora_alpha"].positive_number() / divisor;
}

Tensor PeftAdapters::read(const std::string& stored) const {
  return cast(file_.read(host_, stored), DType::fp32);
}

/// peft stores the tokens' whole rows, and we what is added to them.
Tensor PeftAdapters::rows_less_base(const std::string& table) const {
  const auto& [stored, ids] = token_rows_.at(table);
  const Tensor theirs = read(stored);
  const RowReader base = base_.stored_weights(host_);
  Tensor ours = Tensor::zeros(host_, {std::ssize(options_.tokens), theirs.dim(1)});
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t row = std::ranges::find(options_.tokens, ids[i]) - options_.tokens.begin();
    slice(ours, row, row + 1)
        .copy_from(sub(slice(theirs, i, i + 1), base(table, ids[i], ids[i] + 1)));
  }
  return ours;
}

void PeftAdapters::read_into(const std::vector<NamedTensor>& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    // The rest of a tensor that has more ranks or rows is zeros.
    const auto fill = [&](const Tensor& values, int axis = 0) {
      Shape rest = values.shape();
      rest[axis] = tensor.dim(axis) - rest[axis];
      const Tensor whole =
          rest[axis] > 0 ? concat({values, Tensor::zeros(host_, rest)}, axis) : values;
      tensor.detach().copy_from(
          Tensor::from_floats(tensor.context(), tensor.shape(), whole.to_floats()));
    };
    const std::string layer = name.substr(0, name.rfind('.'));
    if (head_.contains(name)) file_.read_into({{head_.at(name), tensor}});
    if (name.ends_with(kTokenRows) && token_rows_.contains(layer + ".weight"))
      fill(rows_less_base(layer + ".weight"));
    if (!factors_.contains(layer)) continue;
    const auto& [a, b, own_scale] = factors_.at(layer);
    if (name.ends_with(".lora_a")) fill(read(a));
    if (name.ends_with(".lora_b")) fill(scale(read(b), own_scale / options_.scale()), 1);
    if (name.ends_with(".weight"))
      merge_adapter(
          tensor, {file_.read(tensor.context(), a), file_.read(tensor.context(), b), 0, own_scale});
  }
}

}  // namespace hs
