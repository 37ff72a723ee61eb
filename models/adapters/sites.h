// Where in a TinyTransformer LoRA's adapters go.
#pragma once

#include <string>
#include <vector>

#include "halfstep/transformer_config.h"

namespace hs {

/// The rows [first_row, first_row + rows) of one linear layer, which share an adapter.
struct AdapterSite {
  std::string a() const { return name + ".lora_a"; }
  std::string b() const { return name + ".lora_b"; }

  LoraTarget target;
  int64_t block;
  /// Such as blocks.0.attn.q, in the layer whose weight is blocks.0.attn.qkv.weight.
  std::string name;
  std::string weight;
  int64_t first_row;
  int64_t rows;
  int64_t inputs;
};

/// Throws InputError for a target that the model does not have, or that overlaps another.
std::vector<AdapterSite> adapter_sites(const TransformerConfig& config,
                                       const std::vector<LoraTarget>& targets);

bool is_adapter_weight(const std::string& name);

/// Adds `scale` * b a to the site's rows of `weight`, in place.
void merge_adapter(const Tensor& weight, const AdapterSite& site, const Tensor& a, const Tensor& b,
                   float scale);

}  // namespace hs
