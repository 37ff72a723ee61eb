// The model of whichever class a config's architecture calls for.
#pragma once

#include <optional>
#include <variant>

#include "halfstep/bert.h"
#include "halfstep/t5.h"
#include "halfstep/tiny_transformer.h"

namespace hs {

using AnyModel = std::variant<TinyTransformer, Bert, T5>;

inline AnyModel make_model(Parameters& parameters, const TransformerConfig& config,
                           const std::optional<LoraOptions>& lora) {
  const auto adapted = [&](auto model) -> AnyModel {
    if (lora) model.add_adapters(parameters, *lora);
    return model;
  };
  if (is_bert(config.architecture)) return adapted(Bert{parameters, config});
  if (config.architecture == Architecture::t5) return adapted(T5{parameters, config});
  return adapted(TinyTransformer{parameters, config});
}

}  // namespace hs
