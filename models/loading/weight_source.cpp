#include "models/loading/weight_source.h"

#include "halfstep/ops.h"

namespace hs {

WeightSource WeightSource::of(const Scope& scope) {
  WeightSource source{scope.context(),
                      [scope](const std::string& name, int64_t first, int64_t end) {
                        const Tensor stored = slice(scope.at(name).tensor.detach(), first, end);
                        Tensor rows = Tensor::zeros(stored.context(), stored.shape());
                        rows.copy_from(stored);
                        return rows;
                      }};
  for (const Member& member : scope.members()) {
    if (!member.adapters->empty()) source.adapters[member.name] = *member.adapters;
    if (member.owner == Owner::program) source.extras.push_back({member.name, member.tensor});
  }
  return source;
}

const std::vector<LoraAdapter>& WeightSource::adapters_of(const std::string& weight) const {
  static const std::vector<LoraAdapter> none;
  return adapters.contains(weight) ? adapters.at(weight) : none;
}

std::optional<LoraAdapter> part_of(const LoraAdapter& adapter, int64_t first, int64_t end) {
  const int64_t from = std::max(adapter.first_row, first);
  const int64_t to = std::min(adapter.first_row + adapter.b.dim(0), end);
  if (from >= to) return std::nullopt;
  return LoraAdapter{adapter.a,
                     slice(adapter.b.detach(), from - adapter.first_row, to - adapter.first_row),
                     from - first, adapter.scale};
}

}  // namespace hs
