// SmolLM3: a Llama in which some blocks have no rotary positions.
#include <algorithm>

#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"
#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// Despite its name, it has a 1 for each block that has RoPE.
constexpr const char* kRopeLayers = "no_rope_layers";

class SmolLm3 : public LlamaStyle {
  std::string model_type() const override { return "smollm3"; }

  BlockOptions options_of(const TransformerConfig& c, int64_t layer) const override {
    require(layer < std::ssize(has_rope_), "SmolLM3", kRopeLayers, " has ", has_rope_.size(),
            " entries, but the model has ", c.layers, " layers");
    BlockOptions options = LlamaStyle::options_of(c, layer);
    if (has_rope_[layer] == 0) options.attention.rope.reset();
    return options;
  }

  TransformerConfig read_config(const JsonInput& json) override {
    TransformerConfig config = read_with_biases(json, {.vocab_size = 128256,
                                                       .dim = 2048,
                                                       .layers = 36,
                                                       .heads = 16,
                                                       .kv_heads = 4,
                                                       .max_seq_len = 32768,
                                                       .rope_base = 2e6F,
                                                       .tie_embeddings = true});
    const auto slides = [](const JsonInput& type) { return type.text() != "full_attention"; };
    const JsonInput types = json["layer_types"];
    if (types ? std::ranges::any_of(types.items(), slides) : json["use_sliding_window"].flag()) {
      require_whole_window(json["sliding_window"], config);
    }
    if (json[kRopeLayers]) {
      read_rope_layers(json);
      return config;
    }
    const int64_t interval = size_or(json["no_rope_layer_interval"], 4);
    for (int64_t count = 1; count <= std::min(config.layers, limits::kLayers); ++count) {
      has_rope_.push_back(count % interval != 0 ? 1 : 0);
    }
    return config;
  }

  Json write_config(const TransformerConfig& c) const override {
    Json json = write_with_biases(c, "SmolLM3");
    json[kRopeLayers] = has_rope_;
    return json;
  }

  Json settings() const override {
    Json json = LlamaStyle::settings();
    json[kRopeLayers] = has_rope_;
    return json;
  }

  void read_settings(const JsonInput& json) override {
    LlamaStyle::read_settings(json);
    read_rope_layers(json);
  }

  void read_rope_layers(const JsonInput& json) {
    for (const JsonInput& one : json[kRopeLayers].items()) has_rope_.push_back(one.integer(0, 1));
  }

  std::vector<int64_t> has_rope_;
};

}  // namespace

std::shared_ptr<Family> make_smollm3() { return std::make_shared<SmolLm3>(); }

}  // namespace hs
