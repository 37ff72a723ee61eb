#include "halfstep/quantization.h"

#include "src/nn/parameter_store.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

kernels::Encoding encoding_for(FrozenType type) {
  return type == FrozenType::int8 ? kernels::Encoding::int8 : kernels::Encoding::nf4;
}

bool can_quantize(const Member& member, FrozenType type) {
  const bool is_linear = member.owner == Owner::body && !member.projections.empty() &&
                         member.projections[0].target != LoraTarget::head;
  return type != FrozenType::automatic && is_linear &&
         member.shape[1] % kernels::EncodingSizes::of(encoding_for(type)).block == 0;
}

}  // namespace

int64_t quantize_frozen(const Scope& scope, FrozenType type) {
  int64_t count = 0;
  for (const Member& member : scope.members()) {
    if (!can_quantize(member, type) || member.tensor.requires_grad()) continue;
    ParameterStore::of(scope.parameters()).quantize(member.tensor, encoding_for(type));
    ++count;
  }
  return count;
}

void round_as_quantized(const Member& weight, const Tensor& rows, FrozenType type) {
  if (!can_quantize(weight, type) || encoding_of(rows) == encoding_for(type)) return;
  const Tensor quantized = encoded_zeros(rows.context(), rows.shape(), encoding_for(type));
  quantized.copy_from(rows.detach());
  rows.copy_from(quantized);
}

void round_as_quantized(const Scope& scope, FrozenType type) {
  for (const Member& member : scope.members()) round_as_quantized(member, member.tensor, type);
}

}  // namespace hs
