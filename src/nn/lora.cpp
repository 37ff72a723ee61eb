#include "halfstep/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "src/base/require.h"

namespace hs {
namespace {

Tensor in_fp32(const Tensor& tensor) { return cast(tensor.detach(), DType::fp32); }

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
  if (target == LoraTarget::gate || target == LoraTarget::gate_up)
    return "only a model with swiglu or geglu has a gate";
  if (target != LoraTarget::head) return "the model has no layer for one of the targets";
  if (has_any(scope, Owner::classifier)) {
    return "a head that classifies is trained whole, so it takes no adapter";
  }
  return "the head is tied to the token embedding, so merging its adapter would change both";
}

void attach_token_rows(const Scope& scope, const Member& table,
                       const std::vector<int32_t>& tokens) {
  // A head's loss takes them as further columns of its product, which tensor cores need aligned.
  constexpr int64_t kAligned = 16;
  const int64_t count = (std::ssize(tokens) + kAligned - 1) / kAligned * kAligned;
  const std::string name = table.layer() + kTokenRows;
  const Tensor rows = scope.owned_by(Owner::adapter).add_full(name, {count, table.shape[1]}, 0);
  scope.mark_as_table(name);
  if (rows)
    table.adapters->push_back(
        token_adapter(rows, tokens, table.shape[0], scope.parameters().amp().dtype()));
}

}  // namespace

std::vector<Member> token_tables(const Scope& scope, const LoraOptions& options) {
  const std::vector<int32_t>& tokens = options.tokens;
  const bool adapts_head = std::ranges::count(options.targets, LoraTarget::head) > 0;
  std::vector<Member> tables;
  for (const Member& member : scope.members()) {
    const bool is_table = member.name == kTokenTable || (member.name == kHeadTable && !adapts_head);
    if (tokens.empty() || !is_table || member.owner != Owner::body) continue;
    const std::set distinct(tokens.begin(), tokens.end());
    require(distinct.size() == tokens.size() && *distinct.begin() >= 0 &&
                *distinct.rbegin() < member.shape[0],
            "LoRA", "its tokens must be distinct ids under the vocabulary's size, ",
            member.shape[0]);
    tables.push_back(member);
  }
  return tables;
}

LoraAdapter token_adapter(const Tensor& rows, const std::vector<int32_t>& tokens,
                          int64_t vocab_size, DType dtype) {
  std::vector<int32_t> columns = tokens;
  columns.resize(rows.dim(0), -1);
  const Tensor ids = reshape(arange(rows.context(), vocab_size), {-1, 1});
  return {rows, cast(eq(ids, Tensor::from_ints(rows.context(), {rows.dim(0)}, columns)), dtype)};
}

std::vector<AdapterSite> adapter_sites(const Scope& scope, const std::vector<LoraTarget>& targets) {
  const std::set<LoraTarget> chosen{targets.begin(), targets.end()};
  require(!chosen.contains(LoraTarget::qkv) || std::ranges::none_of(chosen, is_part_of_qkv), "LoRA",
          "qkv takes in q, k and v, so it cannot go with any of them");
  require(!chosen.contains(LoraTarget::gate_up) ||
              (!chosen.contains(LoraTarget::gate) && !chosen.contains(LoraTarget::up)),
          "LoRA", "gate_up takes in gate and up, so it cannot go with either");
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
  const std::vector<Member> tables = token_tables(scope, options);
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
  for (const Member& table : tables) attach_token_rows(scope, table, options.tokens);
}

Tensor update_of(const LoraAdapter& adapter) {
  const Autocast off{adapter.a.context(), Precision::fp32};
  return scale(matmul(in_fp32(adapter.b), in_fp32(adapter.a)), adapter.scale);
}

void merge_adapter(const Tensor& weight, const LoraAdapter& adapter) {
  const Autocast off{weight.context(), Precision::fp32};
  const Tensor rows =
      slice(weight.detach(), adapter.first_row, adapter.first_row + adapter.b.dim(0));
  rows.copy_from(add(in_fp32(rows), update_of(adapter)));
}

}  // namespace hs
