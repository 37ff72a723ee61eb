// From a config to a device and its context.
#pragma once

#include "run/config/config.h"

namespace hs {

/// The config's device, which is never replaced, or for `auto` the best there is.
Device chosen_device(const Config& config, const Logger& log);

/// `precision` or, for `auto`, the fastest safe one.
Precision chosen_precision(std::optional<Precision> precision, Device device);

Context make_context(const Config& config, const Logger& log);

/// Throws OutOfMemory at once for a model that the device could never hold, rather than after
/// filling its memory.
void require_room(Device device, const TransformerConfig& model, double bytes_per_weight);

}  // namespace hs
