#pragma once

#include "halfstep/t5.h"

namespace hs {

/// Throws InputError for the config of another family.
T5Config t5_config_of(const TransformerConfig& config);

}  // namespace hs
