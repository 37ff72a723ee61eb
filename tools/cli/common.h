// What several subcommands do alike.
#pragma once

#include <optional>
#include <string>

#include "run/diagnostics/timing.h"
#include "run/training/devices.h"
#include "src/formats/json.h"
#include "tools/cli/console.h"

namespace hs {

/// A line of results on standard output.
void print_row(const std::string& name, const std::string& value);

/// Throws Error if standard output does not take them.
void flush_results();

/// The value of --device; nothing for auto.
std::optional<Device> parse_device(const std::string& name);

/// The device that --device names or, for auto, the best there is.
Device device_for(const std::string& name, Console& console);

/// For commands that run both fused and reference kernels, whose labels it would falsify.
void ignore_kernels_variable(Console& console);

/// Throws InputError unless the value of `flag` can name a new file.
void check_page_path(const std::string& flag, const std::filesystem::path& path);

/// In milliseconds.
Json timing_json(const Timing& timing);

}  // namespace hs
