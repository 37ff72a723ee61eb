// What a training step carries over to the next, besides the weights, as one safetensors file: the
// update rules' state as tensors, and the counters as metadata.
#pragma once

#include <filesystem>

#include "src/amp/loss_scaler.h"

namespace hs {

void save_step_state(const std::filesystem::path& path, OptimizerEngine& optimizer,
                     const LossScaler& scaler);

/// Returns the number of steps that had been taken.
int64_t load_step_state(const std::filesystem::path& path, OptimizerEngine& optimizer,
                        const LossScaler& scaler);

}  // namespace hs
