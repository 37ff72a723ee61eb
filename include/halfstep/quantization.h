#pragma once

#include <cstdint>

#include "halfstep/scope.h"

namespace [[gnu::visibility("default")]] hs {

/// How the weights of frozen linear layers are stored.
enum class FrozenType : uint8_t {
  automatic,  ///< in the compute type
  int8,       ///< 8.5 bits each
  nf4,        ///< 4.25 bits each
};

/// Quantizes the frozen linear layers of the model that was made under `scope`, before the first
/// optimizer is made. They cannot be unfrozen afterwards. It leaves out the head, and any layer
/// whose inputs are no multiple of 64. Returns the number of layers that are stored so.
int64_t quantize_frozen(const Scope& scope, FrozenType type);

/// Gives those layers, frozen or not, the values that they would have if they were quantized.
void round_as_quantized(const Scope& scope, FrozenType type);
/// The same for some rows of one weight, which may be a member of an outline.
void round_as_quantized(const Member& weight, const Tensor& rows, FrozenType type);

}  // namespace hs
