// Mistral: a Llama with other defaults, never a bias, and one window for all layers or none.
#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"

namespace hs {
namespace {

class Mistral : public LlamaStyle {
  std::string model_type() const override { return "mistral"; }

  TransformerConfig read_config(const JsonInput& json) override {
    constexpr int64_t kDefaultWindow = 4096;
    TransformerConfig config =
        read_llama_keys(json, {.kv_heads = 8, .mlp_dim = 14336, .max_seq_len = 131072});
    windows = Windows::everywhere(json, kDefaultWindow, config.layers);
    return config;
  }

  Json write_config(const TransformerConfig& c) const override {
    Json json = write_llama_keys(c, "Mistral");
    json["sliding_window"] = windows.any() ? Json(windows.size()) : Json{};
    return json;
  }
};

}  // namespace

std::shared_ptr<Family> make_mistral() { return std::make_shared<Mistral>(); }

}  // namespace hs
