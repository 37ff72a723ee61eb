#include <map>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/hugging_face/family.h"
#include "models/hugging_face/folder.h"
#include "src/base/files.h"
#include "src/base/folders.h"
#include "src/base/require.h"
#include "src/formats/json.h"

namespace hs {
namespace {

using namespace hugging_face;

Json config_json(const Family& family, const TransformerConfig& c, const ExportOptions& options) {
  const std::vector<int32_t> ends =
      options.tokenizer ? options.tokenizer->end_tokens() : std::vector<int32_t>{};
  const Json first_end = ends.empty() ? Json{} : Json(ends[0]);
  Json json = family.write_config(c);
  json.update({{"model_type", family.model_type},
               {"vocab_size", c.vocab_size},
               {"tie_word_embeddings", c.tie_embeddings},
               {"bos_token_id", first_end},
               {"eos_token_id", ends.size() > 1 ? Json(ends) : first_end},
               {"torch_dtype", std::array{"float32", "float16", "bfloat16"}.at(
                                   static_cast<size_t>(options.dtype))}});
  return json;
}

/// The generic class, since GPT-2's and Llama's own would add tokens and rules of theirs.
Json tokenizer_json(const Tokenizer& tokenizer, const TransformerConfig& c) {
  Json json{{"tokenizer_class", "PreTrainedTokenizerFast"},
            {"model_max_length", c.max_seq_len},
            {"model_input_names", {"input_ids", "attention_mask"}},
            {"clean_up_tokenization_spaces", false}};
  const std::span<const int32_t> ends = tokenizer.end_tokens();
  if (!ends.empty()) json["eos_token"] = tokenizer.decode(ends.first(1));
  return json;
}

std::vector<NamedTensor> their_tensors(const Family& family, const Parameters& parameters,
                                       const TransformerConfig& config, DType dtype) {
  const Autocast off{parameters.context(), Precision::fp32};
  Weights weights;
  for (const auto& [name, weight] : parameters.all()) {
    weights[name] = cast(weight.detach(), DType::fp32);
  }
  if (family.adapt_for_export) family.adapt_for_export(config, weights);

  std::vector<NamedTensor> tensors;
  for (const Link& link : family.links(config)) {
    require(weights.contains(link.ours), "export", "there is no parameter ", link.ours);
    const Tensor values = slice(weights[link.ours], link.first_row, link.first_row + link.shape[0]);
    tensors.push_back(
        {link.theirs, cast(link.transposed ? transpose(values, 0, 1) : values, dtype)});
  }
  return tensors;
}

}  // namespace

void export_to_hugging_face(const std::filesystem::path& folder, const Parameters& parameters,
                            const TransformerConfig& config, const ExportOptions& options) {
  const Family& family = family_for_export(config);
  const Json json = config_json(family, config, options);
  write_new_folder(folder, [&](const std::filesystem::path& staging) {
    save_safetensors(staging / kWeightsFile,
                     their_tensors(family, parameters, config, options.dtype));
    write_whole_file(staging / kConfigFile, to_document(json));
    if (!options.tokenizer) return;
    options.tokenizer->save(staging / kTokenizerFile);
    write_whole_file(staging / "tokenizer_config.json",
                     to_document(tokenizer_json(*options.tokenizer, config)));
  });
}

}  // namespace hs
