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
  /// Ids whose rows of the token embedding and the head are trained too.
  std::vector<int32_t> tokens{};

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

/// The token embedding, and the head over the vocabulary if that is not tied to it.
inline constexpr const char* kTokenTable = "tokens.weight";
inline constexpr const char* kHeadTable = "head.weight";
/// How the name ends of what is added to a table's rows of `tokens`, as in tokens.lora_rows.
inline constexpr const char* kTokenRows = ".lora_rows";

/// The tables whose rows of `options.tokens` are trained. A head with an adapter needs none.
std::vector<Member> token_tables(const Scope& scope, const LoraOptions& options);
/// The adapter that adds the first of `rows` to those of `tokens`: its b only picks them.
LoraAdapter token_adapter(const Tensor& rows, const std::vector<int32_t>& tokens,
                          int64_t vocab_size, DType dtype = DType::fp32);

/// What an adapter adds to its rows of a weight, in fp32.
Tensor update_of(const LoraAdapter& adapter);
/// Adds an adapter to its rows of `weight`, in place.
void merge_adapter(const Tensor& weight, const LoraAdapter& adapter);

}  // namespace hs
