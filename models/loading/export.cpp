#include <map>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/loading/kept_settings.h"
#include "models/loading/links.h"
#include "models/loading/merge_loss.h"
#include "models/shared/model_shape.h"
#include "src/base/files.h"
#include "src/base/folders.h"
#include "src/base/require.h"
#include "src/formats/json.h"

namespace hs {
namespace {

using namespace hugging_face;

Json config_json(const Family& family, const TransformerConfig& c, const ExportOptions& options) {
  const ConfigTokenIds ids =
      options.tokenizer ? options.tokenizer->config_token_ids() : ConfigTokenIds{};
  const Json first_end = ids.eos.empty() ? Json{} : Json(ids.eos[0]);
  // A decoder's classifier finds the last token of each row by the padding, so it must know of one.
  const bool needs_pad = c.labels > 0 && c.inputs().kind == ModelKind::decoder;
  Json json = family.write_config(c);
  const Json common{{"model_type", family.model_type()},
                    {"vocab_size", c.vocab_size},
                    {"tie_word_embeddings", c.tie_embeddings},
                    {"bos_token_id", or_null(ids.bos)},
                    {"eos_token_id", ids.eos.size() > 1 ? Json(ids.eos) : first_end},
                    {"pad_token_id", needs_pad && !ids.pad ? first_end : or_null(ids.pad)},
                    {"torch_dtype", std::array{"float32", "float16", "bfloat16"}.at(
                                        static_cast<size_t>(options.dtype))}};
  for (const auto& [key, value] : common.items()) {
    // An id that BERT or T5 is not given has a default that is right, unlike GPT-2's.
    const bool has_default = value.is_null() && c.inputs().kind != ModelKind::decoder;
    if (!has_default && !json.contains(key)) json[key] = value;
  }
  if (c.labels > 0) json.update(labels_json(c, options.labels));
  if (!c.settings) return json;
  for (const auto& [key, value] : c.settings->config.items()) {
    if (!json.contains(key)) json[key] = value;
  }
  return json;
}

/// In fp32, with the adapters merged in.
Weights our_weights(const Scope& scope, const TransformerConfig& config,
                    const ExportOptions& options) {
  Weights weights;
  MergeLoss loss;
  for (const Member& own : outline_of(config).members()) {
    const Member member = scope.at(own.name);
    Tensor& values = weights[own.name] = cast(member.tensor.detach(), DType::fp32);
    if (member.adapters->empty()) continue;
    require(options.lora.has_value(), "export", "the layer ", member.layer(),
            " has adapters; ExportOptions::lora merges them");
    values = Tensor::zeros(scope.context(), member.shape);
    values.copy_from(member.tensor.detach());
    for (const LoraAdapter& adapter : *member.adapters) loss.merge(values, adapter, options.dtype);
  }
  loss.require_small(
      "export", "export in fp32 and run the model so, or export the adapters alone with --adapter");
  return weights;
}

std::vector<NamedTensor> their_tensors(const Family& family, const Scope& scope,
                                       const TransformerConfig& config,
                                       const ExportOptions& options) {
  const Autocast off{scope.context(), Precision::fp32};
  Weights weights = our_weights(scope, config, options);
  std::vector<NamedTensor> tensors;
  for (const Link& link : links_of(family, family.adapt_for_export(config, weights))) {
    const Tensor values =
        slice(weights[link.ours.name], link.first_row, link.first_row + link.shape[0]);
    tensors.push_back(
        {link.theirs, cast(link.transposed ? transpose(values, 0, 1) : values, options.dtype)});
  }
  return tensors;
}

}  // namespace

Json hugging_face::labels_json(const TransformerConfig& config,
                               const std::vector<std::string>& names) {
  require(names.empty() || std::ssize(names) == config.labels, "export", "there are ", names.size(),
          " names for the config's ", config.labels, " labels");
  // A map finds its keys at once, where an ordered object would search thousands of them.
  std::map<std::string, std::string> by_id;
  std::map<std::string, int64_t> by_name;
  for (int64_t i = 0; i < config.labels; ++i) {
    const std::string name = names.empty() ? unnamed_label(i) : names[i];
    by_id[std::to_string(i)] = name;
    by_name[name] = i;
  }
  return {{"id2label", by_id}, {"label2id", by_name}};
}

void hugging_face::write_tokenizer_and_head(const std::filesystem::path& folder, const Scope& scope,
                                            const TransformerConfig& config,
                                            const ExportOptions& options) {
  if (options.tokenizer) write_tokenizer(folder, *options.tokenizer, config);
  std::vector<NamedTensor> own;
  for (const Member& member : scope.members()) {
    if (member.owner == Owner::program)
      own.push_back({member.name, cast(member.tensor.detach(), options.dtype)});
  }
  if (!own.empty()) save_safetensors(folder / kHeadFile, own);
  if (options.finish) options.finish(folder);
}

void export_to_hugging_face(const std::filesystem::path& folder, const Scope& scope,
                            const TransformerConfig& config, const ExportOptions& options) {
  std::shared_ptr<const Family> family = family_for_export(config);
  if (auto other = options.tokenizer ? family->stand_in_for(*options.tokenizer) : nullptr)
    family = std::move(other);
  const Json json = config_json(*family, config, options);
  require_outline(scope, outline_of(config), "export",
                  "the config has no place for the parameter ");
  write_new_folder(folder, [&](const std::filesystem::path& staging) {
    save_safetensors(staging / kWeightsFile, their_tensors(*family, scope, config, options));
    write_whole_file(staging / kConfigFile, to_document(json));
    write_tokenizer_and_head(staging, scope, config, options);
    if (config.settings) write_folder_settings(staging, false, *config.settings);
  });
}

}  // namespace hs
