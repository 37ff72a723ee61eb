#include "run/training/devices.h"

#include <iomanip>

#include "halfstep/precision.h"
#include "models/shared/model_shape.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/distributed/agreement.h"
#include "src/distributed/rank_group.h"
#include "src/runtime/backend.h"

namespace hs {
namespace {

void check_precision(const Config& config, const Context& context) {
  if (!config.precision) return;
  const Amp amp{*config.precision, config.opt_level};
  if (const auto reason = why_unsupported(context, amp.precision())) {
    config.reject("amp.precision", "is ", name_of(amp.precision()), ", but ", *reason);
  }
}

}  // namespace

Device chosen_device(const Config& config, const Logger& log) {
  if (config.device == Device::cpu()) return Device::cpu();
  const Device device = own_gpu(config.ranks, config.device.value_or(Device::cuda()));
  const auto reason = why_unavailable(device);
  if (!reason) return device;
  if (device != config.device.value_or(Device::cuda())) {
    throw input_error("each rank needs a GPU of its own, and this one's would be ",
                      to_string(device), ", but ", *reason);
  }
  if (config.device) config.reject("device", "is ", to_string(device), ", but ", *reason);
  inform(log, "using the CPU, because ", *reason);
  return Device::cpu();
}

Precision chosen_precision(std::optional<Precision> precision, Device device) {
  return precision ? *precision : best_precision(device);
}

Logger only_warnings(const Logger& log) {
  return [log](LogLevel level, std::string_view message) {
    if (log && level == LogLevel::warning) log(level, message);
  };
}

Context make_context(const Config& config, const Logger& log) {
  Device device;
  run_collectively(config.ranks, [&] { device = chosen_device(config, log); });
  Context context{device,
                  {.seed = static_cast<uint64_t>(config.seed),
                   .deterministic = config.deterministic,
                   .kernels = config.kernels,
                   .log = only_warnings(log),
                   .ranks = config.ranks}};
  run_collectively(config.ranks, [&] { check_precision(config, context); });
  return context;
}

double peak_flops(const GpuProperties& gpu, Precision precision) {
  /// In one cycle of one multiprocessor.
  struct Rates {
    double fp32;
    double half;
  };
  static const std::map<int, Rates> by_architecture{
      {80, {128, 2048}}, {90, {256, 4096}}, {100, {256, 8192}}};
  const auto found = by_architecture.find(gpu.architecture);
  const bool is_h20 = gpu.name.ends_with("H20") || gpu.name.find("H20-") != std::string::npos;
  if (found == by_architecture.end() || is_h20) return 0;  // whose tensor cores are slowed
  const double cycles = 1e3 * gpu.highest_clock_khz * gpu.multiprocessors;
  if (precision == Precision::fp32) return cycles * found->second.fp32;
  if (precision == Precision::tf32) return cycles * found->second.half / 2;
  return cycles * found->second.half * (precision == Precision::fp8 ? 2 : 1);
}

double peak_flops(Device device, Precision precision) {
  if (!device.is_cuda()) return 0;
  const std::optional<GpuProperties> gpu = cuda_status(device.index).gpu;
  return gpu ? peak_flops(*gpu, precision) : 0;
}

int64_t memory_of(Device device) {
  if (!device.is_cuda()) return host_memory_limit();
  const std::optional<GpuProperties> gpu = cuda_status(device.index).gpu;
  return gpu ? gpu->memory_bytes : INT64_MAX;  // its context will say what is wrong
}

void require_room(Device device, const TransformerConfig& model, double bytes_per_weight) {
  const double bytes = std::min(count_weights(model) * bytes_per_weight, 0x1p62);
  const int64_t capacity = memory_of(device);
  if (bytes <= static_cast<double>(capacity)) return;
  throw OutOfMemory{concatenate(
      "a model of ", std::setprecision(3), count_weights(model), " parameters needs at least ",
      mebibytes(static_cast<int64_t>(bytes)), ", but ", to_string(device), " has ",
      mebibytes(capacity), device.is_cuda() ? "" : ulimit_note())};
}

}  // namespace hs
