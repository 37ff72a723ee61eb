#include "run/training/devices.h"

#include <iomanip>

#include "models/transformer/model_shape.h"
#include "src/base/require.h"
#include "src/base/units.h"
#include "src/distributed/agreement.h"
#include "src/distributed/rank_group.h"
#include "src/runtime/backend.h"
#include "src/runtime/cuda_status.h"

namespace hs {

Device chosen_device(const Config& config, const Logger& log) {
  if (config.device == Device::cpu()) return Device::cpu();
  const Device device = own_gpu(config.ranks, config.device.value_or(Device::cuda()));
  const auto reason = why_unavailable(device);
  if (!reason) return device;
  if (device != config.device.value_or(Device::cuda())) {
    throw InputError{concatenate("each rank needs a GPU of its own, and this one's would be ",
                                 to_string(device), ", but ", *reason)};
  }
  if (config.device) config.reject("device", "is " + to_string(device) + ", but " + *reason);
  if (log) log(LogLevel::info, "using the CPU, because " + *reason);
  return Device::cpu();
}

// A CPU would only convert half values back and forth; on a GPU bf16 is fast and needs no scaling.
Precision chosen_precision(std::optional<Precision> precision, Device device) {
  return precision.value_or(device.is_cuda() ? Precision::bf16 : Precision::fp32);
}

Context make_context(const Config& config, const Logger& log) {
  Device device;
  run_collectively(config.ranks, [&] { device = chosen_device(config, log); });
  return Context{device,
                 {.seed = static_cast<uint64_t>(config.seed),
                  .deterministic = config.deterministic,
                  .kernels = config.kernels,
                  .log = log,
                  .ranks = config.ranks}};
}

void require_room(Device device, const TransformerConfig& model, double bytes_per_weight) {
  const double bytes = std::min(count_weights(model) * bytes_per_weight, 0x1p62);
  const std::optional<GpuProperties> gpu =
      device.is_cuda() ? cuda_status(device.index).gpu : std::nullopt;
  if (device.is_cuda() && !gpu) return;  // its context will say why
  const int64_t capacity = gpu ? gpu->memory_bytes : host_memory_limit();
  if (bytes <= static_cast<double>(capacity)) return;
  throw OutOfMemory{concatenate("a model of ", std::setprecision(3), count_weights(model),
                                " parameters needs at least ",
                                mebibytes(static_cast<int64_t>(bytes)), ", but ", to_string(device),
                                " has ", mebibytes(capacity), gpu ? "" : ulimit_note())};
}

}  // namespace hs
