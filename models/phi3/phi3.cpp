// Phi-3 and Phi-4-mini: a Llama whose files keep Q, K and V in one layer, and the gates with their
// values. Its RoPE may be partial, and LongRoPE.
#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"

namespace hs {
namespace {

class Phi3 : public LlamaStyle {
  std::string model_type() const override { return "phi3"; }

  BlockOptions options_of(const TransformerConfig& c, int64_t layer) const override {
    BlockOptions options = LlamaStyle::options_of(c, layer);
    options.attention.one_qkv_adapter = true;
    options.mlp.one_adapter = true;
    return options;
  }

  NameMap names(const TransformerConfig& c) const override {
    NameMap map = LlamaStyle::names(c);
    for (const char* part : {"attn.q", "attn.k", "attn.v", "mlp.gate", "mlp.up"})
      map.layers.erase(concatenate("blocks.#.", part));
    map.layers["blocks.#.attn.qkv"] = "model.layers.#.self_attn.qkv_proj";
    map.layers["blocks.#.mlp.gate_up"] = "model.layers.#.mlp.gate_up_proj";
    return map;
  }

  TransformerConfig read_config(const JsonInput& json) override {
    TransformerConfig config = read_llama_keys(json, {.vocab_size = 32064,
                                                      .dim = 3072,
                                                      .mlp_dim = 8192,
                                                      .max_seq_len = 4096,
                                                      .norm_eps = 1e-5F,
                                                      .original_length = 4096,
                                                      .has_partial_rope = true});
    const RopeScaling::Kind kind = rope_of(config).scaling.kind;
    if (kind != RopeScaling::Kind::none && kind != RopeScaling::Kind::longrope) {
      json[json["rope_scaling"] ? "rope_scaling" : "rope_parameters"].reject(
          "but Phi-3's only scaling is longrope");
    }
    windows = Windows::everywhere(json, 0, config.layers);
    return config;
  }

  // transformers reads `embd_pdrop`, but never applies it.
  DropoutRates read_dropout(const JsonInput& json) const override {
    return {.attention = rate_or(json["attention_dropout"], 0),
            .residual = rate_or(json["resid_pdrop"], 0)};
  }

  Json write_config(const TransformerConfig& c) const override {
    Json json = write_llama_keys(c, "Phi3");
    if (windows.any()) json["sliding_window"] = windows.size();
    return json;
  }
};

}  // namespace

std::shared_ptr<Family> make_phi3() { return std::make_shared<Phi3>(); }

}  // namespace hs
