#include "halfstep/quantization.h"

#include "src/nn/parameter_store.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

kernels::Encoding encoding_for(FrozenType type) {
  return type == FrozenType::int8 ? kernels::Encoding::int8 : kernels::Encoding::nf4;
}

std::vector<Tensor> weights_to_quantize(const Scope& scope, FrozenType type) {
  std::vector<Tensor> weights;
  if (type == FrozenType::automatic) return weights;
  for (const Member& member : scope.members()) {
    const bool is_linear = member.owner == Owner::body && !member.projections.empty() &&
                           member.projections[0].target != LoraTarget::head;
    if (is_linear && member.shape[1] % kernels::EncodingSizes::of(encoding_for(type)).block == 0) {
      weights.push_back(member.tensor);
    }
  }
  return weights;
}

}  // namespace

int64_t quantize_frozen(const Scope& scope, FrozenType type) {
  int64_t count = 0;
  for (const Tensor& weight : weights_to_quantize(scope, type)) {
    if (weight.requires_grad()) continue;
    ParameterStore::of(scope.parameters()).quantize(weight, encoding_for(type));
    ++count;
  }
  return count;
}

void round_as_quantized(const Scope& scope, FrozenType type) {
  for (const Tensor& weight : weights_to_quantize(scope, type)) {
    if (encoding_of(weight) == encoding_for(type)) continue;
    const Tensor quantized = encoded_zeros(scope.context(), weight.shape(), encoding_for(type));
    quantized.copy_from(weight.detach());
    weight.copy_from(quantized);
  }
}

}  // namespace hs
