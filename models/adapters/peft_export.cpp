// peft has one adapter for each of transformers' linear layers. Where one of those spans several
// of ours, as GPT-2's c_attn does, they stand side by side in an adapter of a higher rank.
#include <algorithm>
#include <set>

#include "halfstep/autocast.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/adapters/sites.h"
#include "models/hugging_face/family.h"
#include "models/hugging_face/folder.h"
#include "models/transformer/model_shape.h"
#include "src/base/files.h"
#include "src/base/folders.h"
#include "src/base/require.h"

namespace hs {
namespace {

using hugging_face::Link;

struct Factors {
  std::vector<Tensor> a;
  std::vector<Tensor> b;
};

/// Those of the adapters that reach the link's rows, each b cut or padded to those rows.
Factors factors_for(const Link& link, const std::vector<AdapterSite>& sites,
                    const Parameters& parameters) {
  const auto in_fp32 = [&](const std::string& name) {
    return cast(parameters.at(name).detach(), DType::fp32);
  };
  Factors factors;
  for (const AdapterSite& site : sites) {
    const int64_t first = std::max(site.first_row, link.first_row);
    const int64_t end = std::min(site.first_row + site.rows, link.first_row + link.shape[0]);
    if (site.weight != link.ours || first >= end) continue;
    const Tensor own = in_fp32(site.b());
    const Tensor b = Tensor::zeros(parameters.context(), {link.shape[0], own.dim(1)});
    slice(b, first - link.first_row, end - link.first_row)
        .copy_from(slice(own, first - site.first_row, end - site.first_row));
    factors.a.push_back(in_fp32(site.a()));
    factors.b.push_back(b);
  }
  return factors;
}

/// peft selects layers by the ends of their names. GPT-2 has a c_proj in both halves of a block,
/// and BERT calls most of its layers "dense", so they go by their whole names.
std::string target_name(const std::string& layer, const TransformerConfig& config) {
  if (is_bert(config.architecture)) return layer;
  size_t dot = layer.rfind('.');
  if (layer.ends_with(".c_proj")) dot = layer.rfind('.', dot - 1);
  return dot == std::string::npos ? layer : layer.substr(dot + 1);
}

const char* task_type(const TransformerConfig& config) {
  if (config.architecture == Architecture::t5) return "SEQ_2_SEQ_LM";
  if (!is_bert(config.architecture)) return "CAUSAL_LM";
  return config.labels > 0 ? "SEQ_CLS" : "FEATURE_EXTRACTION";
}

/// The module that peft saves whole for a tensor of the head, such as bert.pooler.dense.bias.
std::string head_module(const std::string& tensor) {
  return tensor.find(".pooler.") != std::string::npos ? "pooler"
                                                      : tensor.substr(0, tensor.find('.'));
}

}  // namespace

void export_to_peft(const std::filesystem::path& folder, const Parameters& parameters,
                    const TransformerConfig& config, const std::string& base,
                    const ExportOptions& options) {
  require(options.lora.has_value(), "export", "ExportOptions::lora must describe the adapters");
  const LoraOptions lora = options.lora.value_or(LoraOptions{});
  const hugging_face::Family& family = hugging_face::family_for_export(config);
  family.write_config(config);  // refuses a model that transformers cannot build
  const std::vector<AdapterSite> sites = adapter_sites(config, lora.targets);
  require(sites.back().target != LoraTarget::head || !config.bias, "export",
          "transformers has no head with a bias, so its adapter can only be merged");

  const Autocast off{parameters.context(), Precision::fp32};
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
  for (const Link& link : family.links(config)) {
    if (is_head_weight(link.ours, config)) {
      tensors.push_back({"base_model.model." + link.theirs,
                         cast(parameters.at(link.ours).detach(), options.dtype)});
      whole_modules.insert(head_module(link.theirs));
    }
    const auto [a, b] = factors_for(link, sites, parameters);
    if (a.empty()) continue;
    const std::string layer = link.theirs.substr(0, link.theirs.rfind('.'));
    const std::string name = "base_model.model." + layer;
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
    save_safetensors(staging / "adapter_model.safetensors", tensors);
    write_whole_file(staging / hugging_face::kPeftConfigFile, to_document(json));
    if (config.labels > 0) {
      write_whole_file(staging / "labels.json",
                       to_document(hugging_face::labels_json(config, options.labels)));
    }
    if (options.tokenizer) hugging_face::write_tokenizer(staging, *options.tokenizer, config);
  });
}

}  // namespace hs
