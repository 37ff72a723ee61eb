#include "run/tasks/joined_parts.h"

#include "halfstep/ops.h"

namespace hs {

Batch joined_parts(const Batch& batch) {
  std::vector<Batch> parts{batch};
  while (batch.find("part" + std::to_string(parts.size() - 1) + ".inputs"))
    parts.push_back(part_of(batch, std::ssize(parts) - 1));
  const auto joined = [&](const std::string& name) {
    std::vector<Tensor> tensors;
    tensors.reserve(parts.size());
    for (const Batch& part : parts) tensors.push_back(part.at(name));
    return concat(tensors);
  };
  Batch whole{joined("inputs"), batch.targets ? joined("targets") : Tensor{}};
  for (const auto& [name, tensor] : parts.back().extras) whole.extras[name] = joined(name);
  return whole;
}

}  // namespace hs
