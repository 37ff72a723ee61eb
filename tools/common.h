// What several subcommands do alike.
#pragma once

#include <optional>
#include <string>

#include "src/diagnostics/timing.h"
#include "src/io/json.h"
#include "src/train/setup.h"
#include "tools/console.h"

namespace hs {

LossFunction build_transformer(Parameters& parameters, const TransformerConfig& config);

/// The value of --device; nothing for auto.
std::optional<Device> parse_device(const std::string& name);

/// For commands that run both fused and reference kernels, whose labels it would falsify.
void ignore_kernels_variable(Console& console);

/// In milliseconds.
Json timing_json(const Timing& timing);

}  // namespace hs
