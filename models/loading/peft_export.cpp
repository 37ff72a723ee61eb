// peft has one adapter for each of transformers' linear layers. Where one of those spans several
// of ours, as GPT-2's c_attn does, they stand side by side in an adapter of a higher rank.
#include <algorithm>
#include <set>

#include "halfstep/autocast.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/loading/links.h"
#include "models/shared/model_shape.h"
#include "src/base/files.h"
#include "src/base/folders.h"
#include "src/base/require.h"

namespace hs {
namespace {

using namespace hugging_face;

struct Factors {
  std::vector<Tensor> a;
  std::vector<Tensor> b;
};

/// Those of the adapters that reach the link's rows, each b cut or padded to those rows.
Factors factors_for(const Link& link, const std::vector<LoraAdapter>& adapters) {
  Factors factors;
  for (const LoraAdapter& adapter : adapters) {
    const auto part = part_of(adapter, link.first_row, link.first_row + link.shape[0]);
    if (!part) continue;
    const Tensor b = Tensor::zeros(adapter.b.context(), {link.shape[0], adapter.b.dim(1)});
    slice(b, part->first_row, part->first_row + part->b.dim(0)).copy_from(part->b);
    factors.a.push_back(cast(adapter.a.detach(), DType::fp32));
    factors.b.push_back(b);
  }
  return factors;
}

/// peft stores them whole. They stay in fp32, where no update is rounded away.
Tensor trained_rows(const WeightSource& source, const std::string& table,
                    const std::vector<int32_t>& tokens) {
  std::vector<Tensor> rows;
  rows.reserve(tokens.size());
  for (const int32_t id : tokens) rows.push_back(source.rows(table, id, id + 1));
  const Tensor added = source.adapters_of(table).at(0).a.detach();
  return add(concat(rows), cast(slice(added, 0, std::ssize(tokens)), DType::fp32));
}

/// peft selects layers by the ends of their names. GPT-2 has a c_proj in both halves of a block,
/// and BERT calls most of its layers "dense", so they go by their whole names.
std::string target_name(const std::string& layer, const TransformerConfig& config) {
  if (config.inputs().kind == ModelKind::encoder) return layer;
  size_t dot = layer.rfind('.');
  if (layer.ends_with(".c_proj")) dot = layer.rfind('.', dot - 1);
  return dot == std::string::npos ? layer : layer.substr(dot + 1);
}

const char* task_type(const TransformerConfig& config) {
  const ModelKind kind = config.inputs().kind;
  if (config.labels > 0) return config.head == HeadKind::tags ? "TOKEN_CLS" : "SEQ_CLS";
  if (kind == ModelKind::encoder_decoder) return "SEQ_2_SEQ_LM";
  return kind == ModelKind::decoder ? "CAUSAL_LM" : "FEATURE_EXTRACTION";
}

/// The module that peft saves whole for a tensor of the head, such as bert.pooler.dense.bias.
std::string head_module(const std::string& tensor) {
  return tensor.find(".pooler.") != std::string::npos ? "pooler"
                                                      : tensor.substr(0, tensor.find('.'));
}

void write_adapters(const std::filesystem::path& folder, const WeightSource& source,
                    const TransformerConfig& config, const std::string& base,
                    const ExportOptions& options) {
  const LoraOptions lora = options.lora.value_or(LoraOptions{});
  const std::shared_ptr<const Family> family = family_for_export(config);
  family->write_config(config);  // refuses a model that transformers cannot build
  require(!config.bias || std::ranges::count(lora.targets, LoraTarget::head) == 0, "export",
          "transformers has no head with a bias, so its adapter can only be merged");

  const Autocast off{source.context, Precision::fp32};
  std::vector<NamedTensor> tensors;
  std::set<std::string> targets;
  std::set<std::string> whole_modules;
  Json json{{"peft_type", "LORA"},
            {"task_type", task_type(config)},
            {"base_model_name_or_path", base},
            {"inference_mode", true},
            {"r", lora.rank},
            {"lora_alpha", number(lora.effective_alpha())},
            {"lora_dropout", number(lora.dropout)},
            {"bias", "none"}};
  const std::vector<Member> tables = token_tables(outline_of(config), lora);
  for (const Link& link : links_of(*family, config)) {
    const Member& ours = link.ours;
    const std::string layer = link.their_layer();
    const std::string name = concatenate(kPeftPrefix, layer);
    if (std::ranges::count(tables, ours.name, &Member::name) > 0) {
      tensors.push_back({name + kPeftTokenRows, trained_rows(source, ours.name, lora.tokens)});
      json["trainable_token_indices"][target_name(layer, config)] = lora.tokens;
      continue;
    }
    if (ours.owner == Owner::classifier) {
      tensors.push_back({concatenate(kPeftPrefix, link.theirs),
                         cast(source.rows(ours.name, 0, ours.shape[0]), options.dtype)});
      whole_modules.insert(head_module(link.theirs));
    }
    const auto [a, b] = factors_for(link, source.adapters_of(ours.name));
    if (a.empty()) continue;
    tensors.push_back({name + ".lora_A.weight", cast(concat(a), options.dtype)});
    tensors.push_back({name + ".lora_B.weight", cast(concat(b, 1), options.dtype)});
    targets.insert(target_name(layer, config));
    if (link.transposed) json["fan_in_fan_out"] = true;
    if (a.size() == 1) continue;
    json["rank_pattern"][target_name(layer, config)] = std::ssize(a) * lora.rank;
    json["alpha_pattern"][target_name(layer, config)] =
        number(static_cast<float>(a.size()) * lora.effective_alpha());
  }
  json["target_modules"] = targets;
  if (!whole_modules.empty()) json["modules_to_save"] = whole_modules;

  write_new_folder(folder, [&](const std::filesystem::path& staging) {
    save_safetensors(staging / kPeftWeightsFile, tensors, source.notes);
    write_whole_file(staging / kPeftConfigFile, to_document(json));
    if (config.labels > 0) {
      write_whole_file(staging / kPeftLabelsFile, to_document(labels_json(config, options.labels)));
    }
    write_tokenizer_and_head(staging, source, config, options);
  });
}

}  // namespace

void export_to_peft(const std::filesystem::path& folder, const Scope& scope,
                    const TransformerConfig& config, const std::string& base,
                    const ExportOptions& options) {
  require(options.lora.has_value(), "export", "ExportOptions::lora must describe the adapters");
  require_outline(scope, outline_of(config, options.lora), "export",
                  "the config has no place for the parameter ");
  write_adapters(folder, WeightSource::of(scope), config, base, options);
}

void SavedModel::export_adapters(const std::filesystem::path& folder, ExportOptions options) const {
  require(lora_ != nullptr, folder_.native(),
          "it has no adapters; they come from a run with a lora.rank above 0");
  options.lora = lora();
  options.labels = labels_;
  write_adapters(folder, weight_source(), config_, base_name(), options);
}

}  // namespace hs
