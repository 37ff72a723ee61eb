#include "models/adapters/sites.h"

#include <cmath>
#include <set>

#include "halfstep/autocast.h"
#include "halfstep/tiny_transformer.h"
#include "models/transformer/model_shape.h"
#include "src/base/require.h"

namespace hs {
namespace {

using enum LoraTarget;

/// One for each linear layer that transformers has in a block. GPT-2's has Q, K and V as one.
std::set<LoraTarget> all_targets(const TransformerConfig& c) {
  std::set targets{o, up, down};
  if (is_gated(c.activation)) targets.insert(gate);
  const bool is_gpt2 =
      c.architecture == Architecture::tiny_transformer && c.position != Position::rope;
  targets.merge(is_gpt2 ? std::set{qkv} : std::set{q, k, v});
  return targets;
}

void check_targets(const TransformerConfig& c, const std::set<LoraTarget>& targets) {
  require(!targets.contains(gate) || is_gated(c.activation), "LoRA",
          "only a model with swiglu or geglu has a gate");
  require(!targets.contains(head) || !is_bert(c.architecture), "LoRA",
          "a head that classifies is trained whole, so it takes no adapter");
  require(!targets.contains(head) || !c.tie_embeddings, "LoRA",
          "the head is tied to the token embedding, so merging its adapter would change both");
  require(!targets.contains(qkv) ||
              !(targets.contains(q) || targets.contains(k) || targets.contains(v)),
          "LoRA", "qkv takes in q, k and v, so it cannot go with any of them");
}

std::string prefix_of(const TransformerConfig& c, int64_t block) {
  if (c.architecture != Architecture::t5) return concatenate("blocks.", block, '.');
  return block < c.layers ? concatenate("encoder.blocks.", block, '.')
                          : concatenate("decoder.blocks.", block - c.layers, '.');
}

AdapterSite site_in_block(const TransformerConfig& c, LoraTarget target, int64_t block) {
  const auto site = [&](const char* name, const char* layer, int64_t first_row, int64_t rows,
                        int64_t inputs) {
    const std::string prefix = prefix_of(c, block);
    return AdapterSite{target,    block, prefix + name, prefix + layer + ".weight",
                       first_row, rows,  inputs};
  };
  const int64_t queries = c.query_width();
  const int64_t keys = c.kv_width();
  const int64_t mlp = c.mlp_width();
  switch (target) {
    case q: return site("attn.q", "attn.qkv", 0, queries, c.dim);
    case k: return site("attn.k", "attn.qkv", queries, keys, c.dim);
    case v: return site("attn.v", "attn.qkv", queries + keys, keys, c.dim);
    case qkv: return site("attn.qkv", "attn.qkv", 0, queries + (2 * keys), c.dim);
    case o: return site("attn.proj", "attn.proj", 0, c.dim, queries);
    case gate: return site("mlp.gate", "mlp.up", 0, mlp, c.dim);
    case up: return site("mlp.up", "mlp.up", is_gated(c.activation) ? mlp : 0, mlp, c.dim);
    default: return site("mlp.down", "mlp.down", 0, c.dim, mlp);
  }
}

/// Cross-attention reads two sequences, so its Q, K and V are always layers of their own.
void add_cross_sites(const TransformerConfig& c, const std::set<LoraTarget>& chosen, int64_t block,
                     std::vector<AdapterSite>& sites) {
  const auto add = [&](LoraTarget target, const char* layer, int64_t rows, int64_t inputs) {
    if (!chosen.contains(target) && (target == o || !chosen.contains(qkv))) return;
    const std::string name = prefix_of(c, block) + layer;
    sites.push_back({target, block, name, name + ".weight", 0, rows, inputs, true});
  };
  add(q, "cross.q", c.query_width(), c.dim);
  add(k, "cross.k", c.query_width(), c.dim);
  add(v, "cross.v", c.query_width(), c.dim);
  add(o, "cross.proj", c.dim, c.query_width());
}

}  // namespace

std::vector<AdapterSite> adapter_sites(const TransformerConfig& config,
                                       const std::vector<LoraTarget>& targets) {
  std::set<LoraTarget> chosen =
      targets.empty() ? all_targets(config) : std::set<LoraTarget>{targets.begin(), targets.end()};
  check_targets(config, chosen);
  const bool has_head = chosen.erase(head) > 0;
  std::vector<AdapterSite> sites;
  const bool has_decoder = config.architecture == Architecture::t5;
  for (int64_t block = 0; block < config.layers + (has_decoder ? config.decoder_layers : 0);
       ++block) {
    for (const LoraTarget target : chosen) sites.push_back(site_in_block(config, target, block));
    if (block >= config.layers) add_cross_sites(config, chosen, block, sites);
  }
  if (has_head) sites.push_back({head, 0, "head", "head.weight", 0, config.vocab_size, config.dim});
  return sites;
}

bool is_adapter_weight(const std::string& name) {
  return name.ends_with(".lora_a") || name.ends_with(".lora_b");
}

bool is_trained_by_lora(const std::string& name, const TransformerConfig& config) {
  return is_adapter_weight(name) || is_head_weight(name, config);
}

void merge_adapter(const Tensor& weight, const AdapterSite& site, const Tensor& a, const Tensor& b,
                   float scale) {
  const Autocast off{weight.context(), Precision::fp32};
  const auto in_fp32 = [](const Tensor& tensor) { return cast(tensor.detach(), DType::fp32); };
  const Tensor rows = slice(weight.detach(), site.first_row, site.first_row + site.rows);
  rows.copy_from(add(in_fp32(rows), hs::scale(matmul(in_fp32(b), in_fp32(a)), scale)));
}

void attach_adapters(Parameters& parameters, const TransformerConfig& config,
                     const LoraOptions& options,
                     const std::function<Linear&(const AdapterSite&)>& layer_of) {
  require(options.rank > 0 && options.alpha >= 0 && options.dropout >= 0 && options.dropout < 1,
          "LoRA", "rank must be positive, alpha at least 0, and dropout from 0 to under 1");
  const std::vector<AdapterSite> sites = adapter_sites(config, options.targets);
  for (const auto& [name, weight] : parameters.all()) {
    require(!is_adapter_weight(name), "LoRA", "the model has adapters already");
    if (is_transformer_weight({name, weight}, config)) parameters.freeze(name);
  }
  const Context& context = parameters.context();
  for (const AdapterSite& site : sites) {
    // As in peft, a starts with the variance of a new linear layer in PyTorch, and b at zero.
    const float deviation = 1 / std::sqrt(3 * static_cast<float>(site.inputs));
    layer_of(site).adapters.push_back(
        {parameters.add(site.a(), randn(context, {options.rank, site.inputs}, deviation)),
         parameters.add(site.b(), Tensor::zeros(context, {site.rows, options.rank})),
         site.first_row, options.scale(), options.dropout});
  }
}

void TinyTransformer::add_adapters(Parameters& parameters, const LoraOptions& options) {
  attach_adapters(parameters, config_, options, [&](const AdapterSite& site) -> Linear& {
    return site.target == head ? head_ : layer_in(blocks_[site.block], site.target);
  });
  identity_ = std::make_shared<char>();  // a cache from before holds another model's keys
}

}  // namespace hs
