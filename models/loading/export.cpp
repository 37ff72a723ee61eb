#include <map>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/loading/kept_settings.h"
#include "models/loading/links.h"
#include "models/loading/rounding_loss.h"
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

/// `loss` is told of each merge, when its rows are read.
Weights merged_weights(const WeightSource& source, const TransformerConfig& config,
                       const ExportOptions& options, RoundingLoss& loss) {
  Weights weights;
  for (const Member& member : outline_of(config).members()) {
    require(options.lora || source.adapters_of(member.name).empty(), "export", "the layer ",
            member.layer(), " has adapters; ExportOptions::lora merges them");
    weights[member.name] = [&, name = member.name](int64_t first, int64_t end) {
      Tensor rows = source.rows(name, first, end);
      for (const LoraAdapter& adapter : source.adapters_of(name)) {
        if (const auto part = part_of(adapter, first, end)) loss.merge(rows, *part, options.dtype);
      }
      return rows;
    };
  }
  return weights;
}

void write_weights(const std::filesystem::path& path, const Family& family,
                   const WeightSource& source, const TransformerConfig& config,
                   const ExportOptions& options) {
  const Autocast off{source.context, Precision::fp32};
  RoundingLoss loss;
  Weights weights = merged_weights(source, config, options, loss);
  std::vector<StreamedTensor> tensors;
  for (const Link& link : links_of(family, family.adapt_for_export(config, weights))) {
    const auto rows = [&, link](int64_t first, int64_t end) {
      const auto found = weights.find(link.ours.name);
      return found != weights.end()
                 ? found->second(link.first_row + first, link.first_row + end)
                 : Tensor::zeros(source.context, shape_of_rows(link.shape, first, end));
    };
    const auto make = [rows, link](const std::function<void(const Tensor&)>& write) {
      if (link.transposed) {
        write(transpose(rows(0, link.shape[0]), 0, 1));
      } else {
        for_each_row_range(link.shape,
                           [&](int64_t first, int64_t end) { write(rows(first, end)); });
      }
    };
    tensors.push_back({link.theirs,
                       link.transposed ? Shape{link.shape[1], link.shape[0]} : link.shape,
                       options.dtype, make});
  }
  stream_safetensors(path, tensors, source.notes);
  loss.require_small(
      "export", "the merged adapters",
      "export in fp32 and run the model so, or export the adapters alone with --adapter");
}

void write_model(const std::filesystem::path& folder, const WeightSource& source,
                 const TransformerConfig& config, const ExportOptions& options) {
  std::shared_ptr<const Family> family = family_for_export(config);
  if (auto other = options.tokenizer ? family->stand_in_for(*options.tokenizer) : nullptr)
    family = std::move(other);
  Json json = config_json(*family, config, options);
  if (!source.notes.empty()) json[kMergedInto] = source.notes;
  write_new_folder(folder, [&](const std::filesystem::path& staging) {
    write_weights(staging / kWeightsFile, *family, source, config, options);
    write_whole_file(staging / kConfigFile, to_document(json));
    write_tokenizer_and_head(staging, source, config, options);
    if (config.settings) write_folder_settings(staging, false, *config.settings);
  });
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
  Json json{{"id2label", by_id}, {"label2id", by_name}};
  if (config.head == HeadKind::several_labels) json["problem_type"] = kSeveralLabels;
  return json;
}

void hugging_face::write_tokenizer_and_head(const std::filesystem::path& folder,
                                            const WeightSource& source,
                                            const TransformerConfig& config,
                                            const ExportOptions& options) {
  if (options.tokenizer) write_tokenizer(folder, *options.tokenizer, config);
  std::vector<NamedTensor> own;
  own.reserve(source.extras.size());
  for (const auto& [name, tensor] : source.extras)
    own.push_back({name, cast(tensor.detach(), options.dtype)});
  if (!own.empty()) save_safetensors(folder / kHeadFile, own);
  if (options.finish) options.finish(folder);
}

void export_to_hugging_face(const std::filesystem::path& folder, const Scope& scope,
                            const TransformerConfig& config, const ExportOptions& options) {
  family_for_export(config)->write_config(
      config);  // refuses a model that transformers cannot build
  require_outline(scope, outline_of(config), "export",
                  "the config has no place for the parameter ");
  write_model(folder, WeightSource::of(scope), config, options);
}

void SavedModel::export_merged(const std::filesystem::path& folder, ExportOptions options) const {
  options.lora = lora();
  options.labels = labels_;
  write_model(folder, weight_source(), config_, options);
}

}  // namespace hs
