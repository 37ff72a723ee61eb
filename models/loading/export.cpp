#include <map>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/loading/links.h"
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
  return json;
}

/// The generic class, since GPT-2's and Llama's own would add tokens and rules of theirs.
Json tokenizer_json(const Tokenizer& tokenizer, const TransformerConfig& c) {
  Json json{{"tokenizer_class", "PreTrainedTokenizerFast"},
            {"model_max_length", c.max_seq_len},
            {"model_input_names", {"input_ids", "attention_mask"}},
            {"clean_up_tokenization_spaces", false}};
  if (c.inputs().token_types > 0) json["model_input_names"].push_back("token_type_ids");
  const SpecialTokens& special = tokenizer.special_tokens();
  if (special.bos) json["bos_token"] = tokenizer.token_text(*special.bos);
  if (special.eos) json["eos_token"] = tokenizer.token_text(*special.eos);
  if (special.pad) json["pad_token"] = tokenizer.token_text(*special.pad);
  return json;
}

/// In fp32, with the adapters merged in.
Weights our_weights(const Scope& scope, const TransformerConfig& config,
                    const std::optional<LoraOptions>& lora) {
  Weights weights;
  for (const Member& own : outline_of(config).members()) {
    const Member member = scope.at(own.name);
    Tensor& values = weights[own.name] = cast(member.tensor.detach(), DType::fp32);
    if (member.adapters->empty()) continue;
    require(lora.has_value(), "export", "the layer ", member.layer(),
            " has adapters; ExportOptions::lora merges them");
    values = Tensor::zeros(scope.context(), member.shape);
    values.copy_from(member.tensor.detach());
    for (const LoraAdapter& adapter : *member.adapters) merge_adapter(values, adapter);
  }
  return weights;
}

std::vector<NamedTensor> their_tensors(const Family& family, const Scope& scope,
                                       const TransformerConfig& config,
                                       const ExportOptions& options) {
  const Autocast off{scope.context(), Precision::fp32};
  Weights weights = our_weights(scope, config, options.lora);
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

void hugging_face::write_tokenizer(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                   const TransformerConfig& config) {
  tokenizer.save_to_folder(folder);
  const std::filesystem::path path = folder / "tokenizer_config.json";
  const Json own = std::filesystem::exists(path) ? Json::parse(read_file(path)) : Json::object();
  Json json = tokenizer_json(tokenizer, config);
  if (own.contains("tokenizer_class")) {
    // BERT's class gives token types to any model, and GPT-2 would add them to its embeddings.
    const bool is_berts = own["tokenizer_class"].dump().starts_with("\"BertTokenizer");
    if (!is_berts || config.inputs().token_types > 0) return;
    json = {{"model_input_names", json["model_input_names"]}};
  }
  json.update(own);
  write_whole_file(path, to_document(json));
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
}

void export_to_hugging_face(const std::filesystem::path& folder, const Scope& scope,
                            const TransformerConfig& config, const ExportOptions& options) {
  const std::shared_ptr<const Family> family = family_for_export(config);
  const Json json = config_json(*family, config, options);
  require_outline(scope, outline_of(config), "export",
                  "the config has no place for the parameter ");
  write_new_folder(folder, [&](const std::filesystem::path& staging) {
    save_safetensors(staging / kWeightsFile, their_tensors(*family, scope, config, options));
    write_whole_file(staging / kConfigFile, to_document(json));
    write_tokenizer_and_head(staging, scope, config, options);
  });
}

}  // namespace hs
