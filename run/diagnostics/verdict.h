#pragma once

#include "run/config/config.h"
#include "run/diagnostics/comparison.h"

namespace hs {

/// Whether AMP is faster and what limits it, from the measurements. `config.device` must be set.
Verdict judge(const Config& config, const std::vector<Measurement>& rows,
              const ProfiledMeasurement& fp32, const ProfiledMeasurement& half);

}  // namespace hs
