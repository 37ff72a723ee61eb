#include "halfstep/batch.h"

#include "src/base/require.h"
#include "src/tensor/batch_layout.h"
#include "src/tensor/storage.h"

namespace hs {

Tensor Batch::find(std::string_view name) const {
  if (name == "inputs") return inputs;
  if (name == "targets") return targets;
  const auto found = extras.find(name);
  return found != extras.end() ? found->second : Tensor{};
}

Tensor Batch::at(std::string_view name) const {
  if (Tensor tensor = find(name)) return tensor;
  refuse("Batch", "there is no tensor named ", name, " in ", layout_of(*this));
}

std::vector<NamedTensor> Batch::tensors() const {
  require(!extras.contains("inputs") && !extras.contains("targets"), "Batch",
          "the inputs and the targets go in their own fields, not among the extras");
  std::vector<NamedTensor> all{{"inputs", inputs}, {"targets", targets}};
  for (const auto& [name, tensor] : extras) all.push_back({name, tensor});
  std::erase_if(all, [](const NamedTensor& named) { return !named.tensor; });
  return all;
}

Batch Batch::map(const std::function<Tensor(const Tensor&)>& function) const {
  Batch mapped = *this;
  const auto apply = [&](Tensor& tensor) {
    if (tensor) tensor = function(tensor);
  };
  apply(mapped.inputs);
  apply(mapped.targets);
  for (auto& [name, tensor] : mapped.extras) apply(tensor);
  return mapped;
}

std::string layout_of(const Batch& batch) {
  std::string text;
  for (const auto& [name, tensor] : batch.tensors()) {
    // A step asks for this each time, so it does without a stream.
    text.append(text.empty() ? "" : ", ").append(name).append(": ");
    text.append(name_of(tensor.dtype()));
    for (const int64_t size : tensor.shape())
      text.append("[").append(std::to_string(size)).append("]");
  }
  return '{' + text + '}';
}

int64_t count_rows(const Batch& batch) {
  for (const auto& [name, tensor] : batch.tensors()) {
    if (tensor.rank() > 0) return tensor.dim(0);
  }
  return 1;
}

Batch allocate_like(const Batch& batch) {
  return batch.map(
      [](const Tensor& x) { return uninitialized(x.context(), x.shape(), x.dtype()); });
}

void copy_batch(const Batch& from, const Batch& to) {
  for (const auto& [name, tensor] : from.tensors()) to.at(name).copy_from(tensor);
}

}  // namespace hs
