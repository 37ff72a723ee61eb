#include "halfstep/ops.h"
#include "models/shared/config_fields.h"
#include "models/shared/decoder_family.h"
#include "models/shared/folder_settings.h"
#include "src/base/require.h"

namespace hs {
namespace {

class Gpt2 : public DecoderFamily {
  std::string model_type() const override { return "gpt2"; }
  bool takes(const TransformerConfig& c) const override { return c.position != Position::rope; }
  TransformerConfig read_config(const JsonInput& json) override;
  Json write_config(const TransformerConfig& c) const override;
  TransformerConfig adapt_for_export(TransformerConfig c, Weights& weights) const override;

  DropoutRates read_dropout(const JsonInput& json) const override {
    return {rate_or(json["embd_pdrop"], 0.1F), rate_or(json["attn_pdrop"], 0.1F),
            rate_or(json["resid_pdrop"], 0.1F)};
  }

  std::string whole_name(std::string stored) const override {
    return with_prefix("transformer.", stored);
  }

  NameMap names(const TransformerConfig& /*config*/) const override {
    return {{{"tokens", "transformer.wte"},
             {"positions", "transformer.wpe"},
             {"blocks.#.norm1", "transformer.h.#.ln_1"},
             {"blocks.#.attn.qkv", "transformer.h.#.attn.c_attn"},
             {"blocks.#.attn.proj", "transformer.h.#.attn.c_proj"},
             {"blocks.#.norm2", "transformer.h.#.ln_2"},
             {"blocks.#.mlp.up", "transformer.h.#.mlp.c_fc"},
             {"blocks.#.mlp.down", "transformer.h.#.mlp.c_proj"},
             {"norm", "transformer.ln_f"},
             {"head", kTheirHead},
             {kClassifier, kTheirClassifier}},
            true};
  }
};

TransformerConfig Gpt2::read_config(const JsonInput& json) {
  require_flag(json["scale_attn_weights"], true);
  require_flag(json["scale_attn_by_inverse_layer_idx"], false);
  require_flag(json["add_cross_attention"], false);
  // transformers takes the names that other families use before GPT-2's own.
  const auto either = [&](const char* common, const char* own) {
    return json[json[common] ? common : own];
  };
  const int64_t dim = size_or(either("hidden_size", "n_embd"), 768);
  const int64_t heads = size_or(either("num_attention_heads", "n_head"), 12);
  require_divisor(either("num_attention_heads", "n_head"), heads, dim);
  return {.vocab_size = size_or(json["vocab_size"], 50257),
          .dim = dim,
          .layers = size_or(either("num_hidden_layers", "n_layer"), 12),
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json["n_inner"], 4 * dim),
          .norm_eps = number_or(json["layer_norm_epsilon"], 1e-5F),
          .activation = activation_or(json["activation_function"], "gelu_new"),
          .max_seq_len = size_or(either("max_position_embeddings", "n_positions"), 1024),
          .tie_embeddings = json["tie_word_embeddings"].flag(true)};
}

Json Gpt2::write_config(const TransformerConfig& c) const {
  const auto need = [](bool condition, const char* what) {
    require(condition, "export", "without rope a model is written as a GPT-2, which needs ", what);
  };
  need(c.causal, "model.causal: true");
  need(c.norm == NormKind::layernorm, "model.norm: layernorm");
  need(!is_gated(c.activation), "a model.activation other than swiglu");
  need(c.kv_head_count() == c.heads, "model.kv_heads equal to model.heads");
  need(c.query_width() == c.dim, "model.head_dim: auto");
  need(!c.qk_norm, "model.qk_norm: false");

  const DropoutRates rates = c.settings ? c.settings->dropout : c.dropout_rates();
  return {{"architectures", {concatenate("GPT2", c.labels > 0 ? kClassifies : "LMHeadModel")}},
          {"n_embd", c.dim},
          {"n_layer", c.layers},
          {"n_head", c.heads},
          {"n_inner", c.mlp_width()},
          {"n_positions", c.max_seq_len},
          {"n_ctx", c.max_seq_len},  // for llama.cpp's converter
          {"layer_norm_epsilon", number(c.norm_eps)},
          {"activation_function", their_name_of(c.activation)},
          {"embd_pdrop", number(rates.embedding)},
          {"attn_pdrop", number(rates.attention)},
          {"resid_pdrop", number(rates.residual)}};
}

/// GPT-2's head has no bias, but LayerNorm leaves room for one: the values that it normalizes sum
/// to zero. So the head takes over the norm's weight and bias, the norm adds 1 to each value, and
/// each row of the head is shifted until its sum is the bias that it must give.
void fold_head_bias(Weights& w, int64_t dim) {
  const Tensor norm_weight = w["norm.weight"](0, dim);
  const Tensor norm_bias = w["norm.bias"](0, dim);
  w["head.weight"] = [=, head = w["head.weight"], head_bias = w["head.bias"]](int64_t first,
                                                                              int64_t end) {
    const Tensor rows = head(first, end);
    const Tensor bias = linear(norm_bias, rows, head_bias(first, end));
    const Tensor scaled = mul(rows, norm_weight);
    const Tensor shift = scale(sub(bias, sum(scaled, 1)), 1 / static_cast<float>(dim));
    return add(scaled, repeat(shift, 1, dim));
  };
  w["norm.weight"] = w["norm.bias"] = [=](int64_t first, int64_t end) {
    return Tensor::full(norm_weight.context(), {end - first}, 1);
  };
  w.erase("head.bias");
}

/// GPT-2 has biases and positions even where our config does not: there they are zeros.
TransformerConfig Gpt2::adapt_for_export(TransformerConfig c, Weights& weights) const {
  if (weights.contains("head.bias")) fold_head_bias(weights, c.dim);
  c.bias = true;
  c.position = Position::learned;
  return c;
}

}  // namespace

std::shared_ptr<Family> make_gpt2() { return std::make_shared<Gpt2>(); }

}  // namespace hs
