#pragma once

#include <cstdint>
#include <vector>

#include "halfstep/scope.h"

namespace [[gnu::visibility("default")]] hs {

/// The `lora` keys of a config.
struct LoraOptions {
  int64_t rank = 16;
  /// An adapter's scale is alpha / rank. 0 stands for 2 * rank.
  float alpha = 0;
  float dropout = 0;
  /// Empty for every linear layer of the blocks.
  std::vector<LoraTarget> targets{};

  float effective_alpha() const { return alpha != 0 ? alpha : 2 * static_cast<float>(rank); }
  float scale() const { return effective_alpha() / static_cast<float>(rank); }
};

/// The place of one adapter: a projection, and the weight whose rows it names.
struct AdapterSite {
  std::string a() const { return weight.name_of(projection) + ".lora_a"; }
  std::string b() const { return weight.name_of(projection) + ".lora_b"; }

  Member weight;
  Projection projection;
};

/// Those of `targets` in the body of the model that was made under `scope`. Throws InputError for a
/// target that the model does not have, or that overlaps another.
std::vector<AdapterSite> adapter_sites(const Scope& scope, const std::vector<LoraTarget>& targets);

/// Freezes that body, and gives each site an adapter, which starts with no effect. Its tensors are
/// named as blocks.0.attn.q.lora_a is.
void attach_adapters(const Scope& scope, const LoraOptions& options);

/// Adds an adapter to its rows of `weight`, in place.
void merge_adapter(const Tensor& weight, const LoraAdapter& adapter);

}  // namespace hs
