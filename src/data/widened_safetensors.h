#pragma once

#include "halfstep/safetensors.h"

namespace hs {

/// `save_safetensors` with the half types stored as fp32. It widens a little at a time.
void save_widened_safetensors(const std::filesystem::path& path,
                              const std::vector<NamedTensor>& tensors);

}  // namespace hs
