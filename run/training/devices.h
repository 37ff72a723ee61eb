// From a config to a device and its context.
#pragma once

#include "run/config/config.h"
#include "src/runtime/cuda_status.h"

namespace hs {

/// The config's device, which is never replaced, or for `auto` the best there is.
Device chosen_device(const Config& config, const Logger& log);

/// `precision` or, for `auto`, the fastest safe one.
Precision chosen_precision(std::optional<Precision> precision, Device device);

/// For a context, which would else log a line for each op that has its fastest kernel.
Logger only_warnings(const Logger& log);

Context make_context(const Config& config, const Logger& log);

/// FLOP/s in dense matmuls at the highest clock. It is 0 where the properties do not settle it:
/// cards of one architecture for desktops and for workstations differ in their tensor cores' rate.
double peak_flops(const GpuProperties& gpu, Precision precision);
/// The same, and 0 for the CPU.
double peak_flops(Device device, Precision precision);

/// A batch of more tokens than this is no faster for each.
inline int64_t fastest_batch_tokens(Device device) { return device.is_cuda() ? 16384 : 2048; }

/// The bytes that a run could have to itself.
int64_t memory_of(Device device);

/// Throws OutOfMemory at once for a model that the device could never hold, rather than after
/// filling its memory.
void require_room(Device device, const TransformerConfig& model, double bytes_per_weight);

}  // namespace hs
