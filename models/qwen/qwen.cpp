#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"
#include "src/base/require.h"
#include "src/tokenizer/tokenizer_files.h"

namespace hs {
namespace {

class Qwen : public LlamaStyle {
 protected:
  TransformerConfig read_qwen(const JsonInput& json, int64_t default_head_dim) {
    TransformerConfig config = read_llama_keys(json, {.vocab_size = 151936,
                                                      .head_dim = default_head_dim,
                                                      .mlp_dim = 22016,
                                                      .max_seq_len = 32768});
    constexpr int64_t kDefaultWindow = 4096;
    const int64_t size = json["use_sliding_window"].flag() ? window_in(json, kDefaultWindow) : 0;
    const int64_t first = json["max_window_layers"] ? json["max_window_layers"].integer() : 28;
    windows = {json, size, config.layers, [&](int64_t layer) { return layer >= first; }};
    return config;
  }

  Json write_qwen(const TransformerConfig& c, const std::string& classes) const {
    Json json = write_llama_keys(c, classes);
    if (!windows.any()) return json;
    json["use_sliding_window"] = true;
    json.update(windows.to_json());
    return json;
  }
};

/// transformers 5 gives every Qwen2 the pattern of Qwen's tokenizer, whatever its files say. A
/// Llama whose other biases are zeros is the same model, and keeps its tokenizer.
class Qwen2AsLlama : public Qwen {
 public:
  explicit Qwen2AsLlama(const Qwen& qwen) : Qwen(qwen) {}

 private:
  std::string model_type() const override { return "llama"; }
  TransformerConfig read_config(const JsonInput& json) override {
    return read_with_biases(json, {});
  }

  Json write_config(const TransformerConfig& c) const override {
    require(c.dim % c.heads == 0, "export",
            "with a tokenizer that is not Qwen's, a model with qkv_bias is written as a Llama, "
            "which needs model.heads to divide model.dim");
    require(!windows.any(), "export",
            "transformers would give a Qwen2 its own tokenizer in place of this one, and a Llama "
            "has no windows");
    Json json = write_llama_keys(c, "Llama");
    json.update({{"attention_bias", true}, {"mlp_bias", true}});
    return json;
  }

  TransformerConfig adapt_for_export(TransformerConfig c, Weights& /*weights*/) const override {
    c.bias = true;
    return c;
  }
};

class Qwen2 : public Qwen {
  std::string model_type() const override { return "qwen2"; }
  bool takes(const TransformerConfig& c) const override {
    return c.position == Position::rope && c.qkv_bias && !c.bias && has_plain_attention();
  }

  TransformerConfig read_config(const JsonInput& json) override {
    TransformerConfig config = read_qwen(json, 0);
    config.qkv_bias = true;
    return config;
  }

  Json write_config(const TransformerConfig& c) const override { return write_qwen(c, "Qwen2"); }

  std::shared_ptr<const Family> stand_in_for(const Tokenizer& tokenizer) const override {
    return has_qwens_stages(tokenizer) ? nullptr : std::make_shared<Qwen2AsLlama>(*this);
  }
};

class Qwen3 : public Qwen {
  std::string model_type() const override { return "qwen3"; }
  bool takes(const TransformerConfig& c) const override {
    return c.position == Position::rope && c.qk_norm && has_plain_attention();
  }

  TransformerConfig read_config(const JsonInput& json) override {
    require_flag(json["attention_bias"], false);
    TransformerConfig config = read_qwen(json, 128);
    config.qk_norm = true;
    return config;
  }

  Json write_config(const TransformerConfig& c) const override {
    require(!c.bias && !c.qkv_bias, "export", "with model.qk_norm a model is written as a Qwen3, ",
            "which needs model.bias and model.qkv_bias to be false");
    return write_qwen(c, "Qwen3");
  }
};

}  // namespace

std::shared_ptr<Family> make_qwen2() { return std::make_shared<Qwen2>(); }
std::shared_ptr<Family> make_qwen3() { return std::make_shared<Qwen3>(); }

}  // namespace hs
