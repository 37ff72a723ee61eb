#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"

namespace hs {
namespace {

class Llama : public LlamaStyle {
  std::string model_type() const override { return "llama"; }
  bool takes(const TransformerConfig& c) const override {
    return c.position == Position::rope && has_plain_attention();
  }

  TransformerConfig read_config(const JsonInput& json) override {
    TransformerConfig config = read_with_biases(json, {});
    require_whole_window(json["sliding_window"], config);
    return config;
  }

  Json write_config(const TransformerConfig& c) const override {
    return write_with_biases(c, "Llama");
  }
};

}  // namespace

std::shared_ptr<Family> make_llama() { return std::make_shared<Llama>(); }

}  // namespace hs
