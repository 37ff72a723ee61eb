#include "models/loading/families.h"

#include <array>

#include "halfstep/error.h"
#include "src/base/text.h"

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
      HS_FAMILY(modernbert),
      HS_FAMILY(t5),
      HS_FAMILY(gpt2),
      HS_FAMILY(qwen3),
      HS_FAMILY(qwen2),
      HS_FAMILY(llama),
      HS_FAMILY(mistral),
      HS_FAMILY(smollm3),
      HS_FAMILY(granite),
      HS_FAMILY(gemma3),
      HS_FAMILY(phi3),
  };
  // clang-format on
}

/// By a part of its name, the most telling first. Most other models are decoders in Llama's style.
static const char* nearest_family(const std::string& model_type) {
  // clang-format off
  constexpr std::array<std::pair<const char*, const char*>, 21> kRelatives{{
      {"gemma", "gemma3_text"}, {"phi", "phi3"}, {"qwen3", "qwen3"}, {"qwen", "qwen2"},
      {"tral", "mistral"}, {"granite", "granite"}, {"smol", "smollm3"}, {"gpt", "gpt2"},
      {"modern", "modernbert"}, {"nomic", "modernbert"}, {"xlm", "xlm-roberta"},
      {"roberta", "roberta"}, {"bert", "bert"}, {"electra", "bert"}, {"mpnet", "bert"},
      {"longformer", "modernbert"}, {"t5", "t5"}, {"bart", "t5"}, {"marian", "t5"},
      {"pegasus", "t5"}, {"m2m", "t5"}}};
  // clang-format on
  const std::string name = in_lower_case(model_type);
  for (const auto& [part, family] : kRelatives) {
    if (name.find(part) != std::string::npos) return family;
  }
  return "llama";
}

std::shared_ptr<Family> family_named(const JsonInput& model_type) {
  const auto families = all_families();
  std::string known;
  for (const auto& family : families) {
    if (model_type.text() == family->model_type()) return family;
    if (!known.empty()) known += family == families.back() ? " and " : ", ";
    known += family->model_type();
  }
  model_type.reject("a family that is not built. The nearest that is built is ",
                    nearest_family(model_type.text()), "; the whole list is ", known);
}

std::shared_ptr<const Family> family_for_export(const TransformerConfig& config) {
  if (config.family) return config.family;
  for (const auto& family : all_families()) {
    if (family->takes(config)) return family;
  }
  throw InputError{"export: transformers has no model of this config"};
}

}  // namespace hs
