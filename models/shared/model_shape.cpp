#include "models/shared/model_shape.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "halfstep/tiny_transformer.h"
#include "models/shared/family.h"
#include "models/shared/folder_settings.h"
#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {

Names<NormKind> names_of(NormKind /*any*/) {
  return {{"layernorm", NormKind::layernorm}, {"rmsnorm", NormKind::rmsnorm}};
}

Names<Activation> names_of(Activation /*any*/) {
  using enum Activation;
  return {{"gelu", gelu},     {"gelu_tanh", gelu_tanh}, {"relu", relu},
          {"swiglu", swiglu}, {"geglu", geglu},         {"geglu_erf", geglu_erf}};
}

Names<Position> names_of(Position /*any*/) {
  return {{"learned", Position::learned}, {"rope", Position::rope}, {"none", Position::none}};
}

Names<RopeScaling::Kind> names_of(RopeScaling::Kind /*any*/) {
  using enum RopeScaling::Kind;
  return {{"none", none}, {"linear", linear}, {"llama3", llama3}};
}

Names<HeadKind> names_of(HeadKind /*any*/) {
  using enum HeadKind;
  return {{"one_label", one_label}, {"several_labels", several_labels}, {"tags", tags}};
}

Names<LoraTarget> names_of(LoraTarget /*any*/) {
  using enum LoraTarget;
  return {{"q", q},       {"k", k},       {"v", v},   {"qkv", qkv},
          {"o", o},       {"gate", gate}, {"up", up}, {"gate_up", gate_up},
          {"down", down}, {"head", head}};
}

Names<FrozenType> names_of(FrozenType /*any*/) {
  using enum FrozenType;
  return {{"auto", automatic}, {"int8", int8}, {"nf4", nf4}};
}

TransformerConfig with_shape(const TransformerConfig& settings, TransformerConfig shape) {
  shape.dropout = settings.dropout;
  shape.own_dropout = settings.own_dropout;
  shape.recompute = settings.recompute;
  shape.kept_blocks = settings.kept_blocks;
  return shape;
}

ModelInputs TransformerConfig::inputs() const { return family ? family->inputs() : ModelInputs{}; }

DropoutRates TransformerConfig::dropout_rates() const {
  return own_dropout && settings ? settings->dropout
                                 : DropoutRates{dropout, dropout, dropout, dropout};
}

std::shared_ptr<Backbone> make_model(const Scope& scope, const TransformerConfig& config,
                                     const std::optional<LoraOptions>& lora) {
  std::shared_ptr<Backbone> model = config.family
                                        ? config.family->build(scope, config)
                                        : std::make_shared<TinyTransformer>(scope, config);
  if (lora) model->add_adapters(scope, *lora);
  return model;
}

Scope outline_of(const TransformerConfig& config, const std::optional<LoraOptions>& lora) {
  Scope outline = Scope::outline();
  make_model(outline, config, lora);
  return outline;
}

void require_outline(const Scope& scope, const Scope& outline, const std::string& subject,
                     const char* problem) {
  std::map<std::string, Shape> expected;
  for (const Member& member : outline.members()) expected[member.name] = member.shape;
  for (const Member& member : scope.members()) {
    if (const auto found = expected.extract(member.name)) {
      require(member.shape == found.mapped(), subject, "the parameter ", member.name, " has shape ",
              member.shape, ", but the config makes it ", found.mapped());
    } else if (member.owner == Owner::body || member.owner == Owner::classifier) {
      refuse(subject, problem, member.name, "; the model was made with another config");
    }
  }
  if (!expected.empty()) refuse(subject, "there is no parameter ", expected.begin()->first);
}

double count_weights(TransformerConfig config) {
  config.vocab_size = std::max<int64_t>(config.vocab_size, 1);
  double count = 0;
  for (const Member& member : outline_of(config).members()) {
    count += std::accumulate(member.shape.begin(), member.shape.end(), 1.0, std::multiplies{});
  }
  return count;
}

void check_shape(const TransformerConfig& c, const std::filesystem::path& file) {
  const auto at_most = [&](const char* what, int64_t size, int64_t most) {
    require(size <= most, file.native(), "the model's ", what, " is ", size, ", over the limit of ",
            most);
  };
  at_most("vocabulary", c.vocab_size, limits::kVocabulary);
  at_most("width", c.dim, limits::kWidth);
  at_most("MLP width", c.mlp_width(), 4 * limits::kWidth);
  at_most("depth", c.layers, limits::kLayers);
  at_most("length", c.max_seq_len, limits::kSequence);
  at_most("number of heads", c.heads, limits::kWidth);
  at_most("head size", c.head_dim, limits::kWidth);
  at_most("width of all heads", c.query_width(), limits::kWidth);
  at_most("number of token types", c.inputs().token_types, limits::kVocabulary);
  at_most("first position", c.inputs().first_position, limits::kSequence);
  at_most("number of labels", c.labels, limits::kLabels);
  at_most("start token", c.inputs().start_token, c.vocab_size - 1);
  require((c.head_dim != 0 || c.dim % c.heads == 0) && c.heads % c.kv_head_count() == 0,
          file.native(), "a width of ", c.dim, " cannot have ", c.heads, " heads with ",
          c.kv_head_count(), " for keys and values");
}

}  // namespace hs
