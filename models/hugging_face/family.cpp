#include "models/hugging_face/family.h"

#include <algorithm>

#include "halfstep/error.h"
#include "models/bert/bert_family.h"
#include "models/gpt2/gpt2.h"
#include "models/llama/llama.h"
#include "models/qwen/qwen.h"
#include "models/t5/t5_family.h"

namespace hs::hugging_face {
namespace {

/// A model is exported as the first that takes it, so the special cases come before GPT-2 and
/// Llama.
constexpr std::array kFamilies{&kBert, &kDistilBert, &kRoberta, &kXlmRoberta, &kT5,
                               &kGpt2, &kQwen3,      &kQwen2,   &kLlama};

}  // namespace

const Family& family_named(const JsonInput& model_type) {
  std::string known;
  for (const Family* family : kFamilies) {
    if (model_type.text() == family->model_type) return *family;
    if (!known.empty()) known += family == kFamilies.back() ? " and " : ", ";
    known += family->model_type;
  }
  model_type.reject("but only " + known + " are supported");
}

const Family& family_for_export(const TransformerConfig& config) {
  for (const Family* family : kFamilies) {
    if (family->exports(config)) return *family;
  }
  throw InputError{"export: transformers has no model of this config"};
}

}  // namespace hs::hugging_face
