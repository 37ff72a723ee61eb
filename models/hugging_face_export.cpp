#include <map>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/hugging_face.h"
#include "src/io/files.h"
#include "src/io/folders.h"
#include "src/io/json.h"
#include "src/tensor/require.h"

namespace hs {
namespace {

using namespace hugging_face;

using Weights = std::map<std::string, Tensor>;

void check_exportable(const TransformerConfig& c) {
  const auto need = [&](bool condition, const char* what) {
    require(condition, "export",
            is_llama(c) ? "with rope a model is written as a Llama, which needs "
                        : "without rope a model is written as a GPT-2, which needs ",
            what);
  };
  need(c.causal, "model.causal: true");
  if (is_llama(c)) {
    need(c.norm == NormKind::rmsnorm, "model.norm: rmsnorm");
    need(c.activation == Activation::swiglu, "model.activation: swiglu");
    need(!c.bias || c.tie_embeddings,
         "a head with no bias: model.bias: false, or model.tie_embeddings: true");
  } else {
    need(c.norm == NormKind::layernorm, "model.norm: layernorm");
    need(c.activation != Activation::swiglu, "a model.activation other than swiglu");
    need(c.kv_head_count() == c.heads, "model.kv_heads equal to model.heads");
  }
}

Json gpt2_json(const TransformerConfig& c) {
  const char* gelu = c.activation == Activation::gelu ? "gelu" : "gelu_new";
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"n_embd", c.dim},
          {"n_layer", c.layers},
          {"n_head", c.heads},
          {"n_inner", c.mlp_width()},
          {"n_positions", c.max_seq_len},
          {"layer_norm_epsilon", number(c.norm_eps)},
          {"activation_function", c.activation == Activation::relu ? "relu" : gelu},
          {"embd_pdrop", number(c.dropout)},
          {"attn_pdrop", number(c.dropout)},
          {"resid_pdrop", number(c.dropout)}};
}

Json llama_json(const TransformerConfig& c) {
  return {{"architectures", {"LlamaForCausalLM"}},
          {"model_type", "llama"},
          {"hidden_size", c.dim},
          {"num_hidden_layers", c.layers},
          {"num_attention_heads", c.heads},
          {"num_key_value_heads", c.kv_head_count()},
          {"intermediate_size", c.mlp_width()},
          {"max_position_embeddings", c.max_seq_len},
          {"rms_norm_eps", number(c.norm_eps)},
          {"rope_theta", number(c.rope_base)},
          {"hidden_act", "silu"},
          {"attention_bias", c.bias},
          {"mlp_bias", c.bias}};
}

Json config_json(const TransformerConfig& c, const ExportOptions& options) {
  const std::vector<int32_t> ends =
      options.tokenizer ? options.tokenizer->end_tokens() : std::vector<int32_t>{};
  const Json first_end = ends.empty() ? Json{} : Json(ends[0]);
  Json json = is_llama(c) ? llama_json(c) : gpt2_json(c);
  json.update({{"vocab_size", c.vocab_size},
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

/// GPT-2's head has no bias, but LayerNorm leaves room for one: the values that it normalizes sum
/// to zero. So the head takes over the norm's weight and bias, the norm adds 1 to each value, and
/// each row of the head is shifted until its sum is the bias that it must give.
void fold_head_bias(Weights& w) {
  const Context& context = w["head.weight"].context();
  const int64_t dim = w["head.weight"].dim(1);
  const Tensor bias = linear(w["norm.bias"], w["head.weight"], w["head.bias"]);
  const Tensor head = mul(w["head.weight"], w["norm.weight"]);
  const Tensor shift = scale(sub(bias, sum(head, 1)), 1 / static_cast<float>(dim));
  w["norm.weight"] = w["norm.bias"] = Tensor::full(context, {dim}, 1);
  w["head.weight"] = add(head, repeat(shift, 1, dim));
}

std::vector<NamedTensor> their_tensors(const Parameters& parameters,
                                       const TransformerConfig& config, DType dtype) {
  const Context& context = parameters.context();
  const Autocast off{context, Precision::fp32};
  Weights weights;
  for (const auto& [name, weight] : parameters.all()) {
    weights[name] = cast(weight.detach(), DType::fp32);
  }
  if (weights.contains("head.bias")) fold_head_bias(weights);

  std::vector<NamedTensor> tensors;
  for (const Link& link : links_of(config)) {
    const bool ours_lacks = (link.ours.ends_with(".bias") && !config.bias) ||
                            (link.ours == "positions.weight" && config.position == Position::none);
    require(ours_lacks || weights.contains(link.ours), "export", "there is no parameter ",
            link.ours);
    const Tensor values =
        ours_lacks ? Tensor::zeros(context, link.shape)
                   : slice(weights[link.ours], link.first_row, link.first_row + link.shape[0]);
    tensors.push_back(
        {link.theirs, cast(link.transposed ? transpose(values, 0, 1) : values, dtype)});
  }
  return tensors;
}

}  // namespace

void export_to_hugging_face(const std::filesystem::path& folder, const Parameters& parameters,
                            const TransformerConfig& config, const ExportOptions& options) {
  check_exportable(config);
  write_new_folder(folder, [&](const std::filesystem::path& staging) {
    save_safetensors(staging / kWeightsFile, their_tensors(parameters, config, options.dtype));
    write_whole_file(staging / kConfigFile, to_document(config_json(config, options)));
    if (!options.tokenizer) return;
    options.tokenizer->save(staging / kTokenizerFile);
    write_whole_file(staging / "tokenizer_config.json",
                     to_document(tokenizer_json(*options.tokenizer, config)));
  });
}

}  // namespace hs
