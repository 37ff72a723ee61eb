#include "halfstep/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "src/base/require.h"

namespace hs {
namespace {

bool is_part_of_qkv(LoraTarget target) {
  return target == LoraTarget::q || target == LoraTarget::k || target == LoraTarget::v;
}

bool is_chosen(const Member& weight, const Projection& projection,
               const std::set<LoraTarget>& targets) {
  if (targets.empty()) return projection.by_default;
  // Cross-attention reads two sequences, so its Q, K and V are layers of their own.
  const bool is_unfused = is_part_of_qkv(projection.target) && projection.rows == weight.shape[0];
  return targets.contains(projection.target) || (is_unfused && targets.contains(LoraTarget::qkv));
}

bool has_any(const Scope& scope, Owner owner) {
  return std::ranges::count(scope.members(), owner, &Member::owner) > 0;
}

const char* why_absent(LoraTarget target, const Scope& scope) {
  if (target == LoraTarget::gate) return "only a model with swiglu or geglu has a gate";
  if (target != LoraTarget::head) return "the model has no layer for one of the targets";
  if (has_any(scope, Owner::classifier)) {
    return "a head that classifies is trained whole, so it takes no adapter";
  }
  return "the head is tied to the token embedding, so merging its adapter would change both";
}

}  // namespace

std::vector<AdapterSite> adapter_sites(const Scope& scope, const std::vector<LoraTarget>& targets) {
  const std::set<LoraTarget> chosen{targets.begin(), targets.end()};
  require(!chosen.contains(LoraTarget::qkv) || std::ranges::none_of(chosen, is_part_of_qkv), "LoRA",
          "qkv takes in q, k and v, so it cannot go with any of them");
  require(has_any(scope, Owner::body), "LoRA", "no model was made under this scope");
  std::vector<AdapterSite> sites;
  std::set<LoraTarget> absent = chosen;
  for (const Member& weight : scope.members()) {
    for (const Projection& projection : weight.projections) {
      if (weight.owner != Owner::body || !is_chosen(weight, projection, chosen)) continue;
      sites.push_back({weight, projection});
      absent.erase(projection.target);
    }
  }
  if (!absent.empty()) refuse("LoRA", why_absent(*absent.begin(), scope));
  return sites;
}

void attach_adapters(const Scope& scope, const LoraOptions& options) {
  require(options.rank > 0 && options.alpha >= 0 && options.dropout >= 0 && options.dropout < 1,
          "LoRA", "rank must be positive, alpha at least 0, and dropout from 0 to under 1");
  require(!has_any(scope, Owner::adapter), "LoRA", "the model has adapters already");
  const std::vector<AdapterSite> sites = adapter_sites(scope, options.targets);
  for (const Member& member : scope.members()) {
    if (member.owner == Owner::body) scope.freeze(member.name);
  }
  const Scope adapters = scope.owned_by(Owner::adapter);
  for (const AdapterSite& site : sites) {
    // As in peft, a starts with the variance of a new linear layer in PyTorch, and b at zero.
    const int64_t inputs = site.weight.shape[1];
    const float deviation = 1 / std::sqrt(3 * static_cast<float>(inputs));
    site.weight.adapters->push_back(
        {adapters.add_normal(site.a(), {options.rank, inputs}, deviation),
         adapters.add_full(site.b(), {site.projection.rows, options.rank}, 0),
         site.projection.first_row, options.scale(), options.dropout});
  }
}

void merge_adapter(const Tensor& weight, const LoraAdapter& adapter) {
  const Autocast off{weight.context(), Precision::fp32};
  const auto in_fp32 = [](const Tensor& tensor) { return cast(tensor.detach(), DType::fp32); };
  const Tensor rows =
      slice(weight.detach(), adapter.first_row, adapter.first_row + adapter.b.dim(0));
  const Tensor update = matmul(in_fp32(adapter.b), in_fp32(adapter.a));
  rows.copy_from(add(in_fp32(rows), scale(update, adapter.scale)));
}

}  // namespace hs
