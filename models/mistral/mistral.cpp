// Mistral without a sliding window: a Llama with other defaults, and never a bias.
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
    require_whole_window(json["sliding_window"], config);
    if (!json.has("sliding_window") && config.max_seq_len > kDefaultWindow) {
      json["sliding_window"].reject("which means 4096, but sliding windows are not supported");
    }
    return config;
  }

  Json write_config(const TransformerConfig& c) const override {
    Json json = write_llama_keys(c, "Mistral");
    json["sliding_window"] = nullptr;
    return json;
  }
};

}  // namespace

std::shared_ptr<Family> make_mistral() { return std::make_shared<Mistral>(); }

}  // namespace hs
