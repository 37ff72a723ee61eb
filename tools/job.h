#pragma once

#include <optional>

#include "src/io/checkpoint.h"
#include "src/train/setup.h"

namespace hs {

/// A job for the TinyTransformer. Its shape, weights and tokenizer are those of `resumed` if there
/// is one, else those of `model.init_from`, else new.
Job make_job(Config config, const Logger& log, const std::optional<Checkpoint>& resumed = {});

}  // namespace hs
