#pragma once

#include <optional>

#include "src/io/checkpoint.h"
#include "src/train/setup.h"

namespace hs {

/// What the device must have room for.
enum class Holding : uint8_t { nothing, weights, training_state };

/// A job for the TinyTransformer. Its shape, weights and tokenizer are those of `resumed` if there
/// is one, else those of `model.init_from`, else new.
Job make_job(Config config, Holding holding, const Logger& log,
             const std::optional<Checkpoint>& resumed = {});

}  // namespace hs
