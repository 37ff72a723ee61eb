// Where in a model LoRA's adapters go.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halfstep/transformer_config.h"

namespace hs {

/// The rows [first_row, first_row + rows) of one linear layer, which share an adapter.
struct AdapterSite {
  std::string a() const { return name + ".lora_a"; }
  std::string b() const { return name + ".lora_b"; }

  LoraTarget target;
  /// T5's decoder goes on from the encoder's last number.
  int64_t block;
  /// Such as blocks.0.attn.q, in the layer whose weight is blocks.0.attn.qkv.weight.
  std::string name;
  std::string weight;
  int64_t first_row;
  int64_t rows;
  int64_t inputs;
  bool is_cross = false;
};

/// Throws InputError for a target that the model does not have, or that overlaps another.
std::vector<AdapterSite> adapter_sites(const TransformerConfig& config,
                                       const std::vector<LoraTarget>& targets);

bool is_adapter_weight(const std::string& name);

/// Whether a LoRA run trains and saves it: an adapter, or a weight of a head that classifies.
bool is_trained_by_lora(const std::string& name, const TransformerConfig& config);

/// Freezes the model's weights, and gives an adapter to the layer of each site.
void attach_adapters(Parameters& parameters, const TransformerConfig& config,
                     const LoraOptions& options,
                     const std::function<Linear&(const AdapterSite&)>& layer_of);

template <class Block>
Linear& layer_in(Block& block, LoraTarget target) {
  switch (target) {
    case LoraTarget::o: return block.proj;
    case LoraTarget::gate:
    case LoraTarget::up: return block.mlp.up;
    case LoraTarget::down: return block.mlp.down;
    default: return block.qkv;
  }
}

/// Adds `scale` * b a to the site's rows of `weight`, in place.
void merge_adapter(const Tensor& weight, const AdapterSite& site, const Tensor& a, const Tensor& b,
                   float scale);

}  // namespace hs
