#pragma once

#include <optional>
#include <string>

#include "halfstep/context.h"
#include "halfstep/dtype.h"

namespace [[gnu::visibility("default")]] hs {

/// What `auto` means in a config: bf16 on a GPU that has it, fp16 on an older one, and fp32 on the
/// CPU.
Precision best_precision(Device device);

/// Why `context` cannot multiply in `precision`, or nothing if it can. Parameters, Autocast and the
/// matmuls throw this reason. Tensors of any type can be stored and converted everywhere.
std::optional<std::string> why_unsupported(const Context& context, Precision precision);

}  // namespace hs
