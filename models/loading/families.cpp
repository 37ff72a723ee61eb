#include "models/loading/families.h"

#include "halfstep/error.h"

// Declares a family's maker where it is called, so that one line registers the family.
#define HS_FAMILY(name)                           \
  [] {                                            \
    extern std::shared_ptr<Family> make_##name(); \
    return make_##name();                         \
  }()

namespace hs {

/// A config that names no family goes to the first that takes it, so Qwen comes before Llama.
static std::vector<std::shared_ptr<Family>> all_families() {
  // clang-format off
  return {
      HS_FAMILY(bert),
      HS_FAMILY(distilbert),
      HS_FAMILY(roberta),
      HS_FAMILY(xlm_roberta),
      HS_FAMILY(t5),
      HS_FAMILY(gpt2),
      HS_FAMILY(qwen3),
      HS_FAMILY(qwen2),
      HS_FAMILY(llama),
      HS_FAMILY(mistral),
      HS_FAMILY(smollm3),
      HS_FAMILY(granite),
  };
  // clang-format on
}

std::shared_ptr<Family> family_named(const JsonInput& model_type) {
  const auto families = all_families();
  std::string known;
  for (const auto& family : families) {
    if (model_type.text() == family->model_type()) return family;
    if (!known.empty()) known += family == families.back() ? " and " : ", ";
    known += family->model_type();
  }
  model_type.reject("but only ", known, " are supported");
}

std::shared_ptr<const Family> family_for_export(const TransformerConfig& config) {
  if (config.family) return config.family;
  for (const auto& family : all_families()) {
    if (family->takes(config)) return family;
  }
  throw InputError{"export: transformers has no model of this config"};
}

}  // namespace hs
