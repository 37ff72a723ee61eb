#pragma once

#include <filesystem>
#include <vector>

#include "halfstep/tensor.h"

namespace hs {

/// Writes a file in the safetensors format, replacing any at `path` only once it is whole.
void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors);

}  // namespace hs
