#include "src/nn/parameter_store.h"

#include <algorithm>
#include <utility>

#include "src/autograd/tape.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

Storage& storage_of(const Tensor& tensor) { return *TensorParts::view(tensor).storage; }

/// Moves all of `tensor`'s storage into `arena`.
void relocate(const Tensor& tensor, const Tensor& arena, int64_t offset) {
  view_of(arena, tensor.shape(), offset).copy_from(tensor);
  storage_of(tensor).memory = storage_of(arena).memory;
  storage_of(tensor).first = offset;
}

}  // namespace

ParameterStore::ParameterStore(Context context, Amp amp)
    : context_(std::move(context)), amp_(amp) {}

Tensor ParameterStore::add(std::string name, const Tensor& initial) {
  runtime_of(context_).forbid_capture("adding a parameter");
  require(!arenas_.weights, "Parameters", "cannot add ", name,
          " once an optimizer exists; build the whole model first");
  require(std::ranges::find(all_, name, &NamedTensor::name) == all_.end(), "Parameters",
          "there is already one named ", name);
  require(initial && initial.dtype() != DType::int32 && initial.context() == context_, "Parameters",
          name, " must start from a floating-point tensor of the same context");
  const Tensor weight = variable(copy_of(initial, weight_type()));
  TensorParts::slot(weight)->dtype = DType::fp32;
  if (has_shadows()) {
    storage_of(weight).shadow = TensorParts::view(copy_of(weight, amp_.dtype())).storage;
  }
  all_.push_back({std::move(name), weight});
  return all_.back().tensor;
}

std::vector<size_t> ParameterStore::select(std::string_view prefix) const {
  std::vector<size_t> selected;
  for (size_t i = 0; i < all_.size(); ++i) {
    const std::string& name = all_[i].name;
    if (name == prefix || (name.starts_with(prefix) && name[prefix.size()] == '.')) {
      selected.push_back(i);
    }
  }
  require(!selected.empty(), "Parameters", "none is named ", prefix, " or ", prefix, ".*");
  return selected;
}

const Arenas& ParameterStore::arenas() {
  if (!arenas_.weights) pack();
  return arenas_;
}

void ParameterStore::pack() {
  Arenas arenas;
  int64_t size = 0;
  for (const auto& [name, weight] : all_) {
    const Storage& storage = storage_of(weight);
    require(storage.memory.use_count() == 1 &&
                (!storage.shadow || storage.shadow->memory.use_count() == 1),
            "Parameters", "a Graph already uses ", name, "; make the optimizer before capturing");
    arenas.offsets.push_back(size);
    size += kernels::round_up(weight.size(), Arenas::kAlignment);
  }
  size = kernels::round_up(size, context_.ranks().count() * Arenas::kAlignment);  // equal shards
  arenas.weights = Tensor::zeros(context_, {size}, weight_type());
  arenas.gradients = Tensor::zeros(context_, {size});
  if (has_shadows()) arenas.shadows = Tensor::zeros(context_, {size}, amp_.dtype());

  for (size_t i = 0; i < all_.size(); ++i) {
    const Tensor& weight = all_[i].tensor;
    relocate(weight, arenas.weights, arenas.offsets[i]);
    if (arenas.shadows) relocate(shadow_of(weight), arenas.shadows, arenas.offsets[i]);
    GradientSlot& slot = *TensorParts::slot(weight);
    const Tensor gradient = view_of(arenas.gradients, weight.shape(), arenas.offsets[i]);
    if (slot.filled) gradient.copy_from(slot.gradient);
    slot.gradient = gradient;
  }
  arenas_ = std::move(arenas);
  runtime_of(context_).trim();
}

}  // namespace hs
