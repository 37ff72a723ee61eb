#include "src/train/setup.h"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "src/io/model_shape.h"
#include "src/runtime/cuda_status.h"
#include "src/runtime/runtime.h"
#include "src/tensor/require.h"

namespace hs {
namespace {

Amp chosen_amp(const Config& config, Device device, const Logger& log) {
  const Precision precision = chosen_precision(config.precision, device);
  const Amp amp{precision, config.opt_level};
  const bool level_lost = config.opt_level > OptLevel::O1 && amp.level() != config.opt_level;
  const bool precision_lost = config.precision && amp.precision() != precision;
  if (log && (level_lost || precision_lost)) {
    log(LogLevel::warning,
        concatenate("amp.precision ", name_of(precision), " with amp.opt_level ",
                    name_of(config.opt_level), " means plain ", name_of(amp.precision())));
  }
  return amp;
}

std::optional<GradScalerOptions> scaler_options(const Config& config) {
  if (!config.loss_scale) return std::nullopt;
  const float* fixed = std::get_if<float>(&*config.loss_scale);
  return fixed ? GradScalerOptions::fixed(*fixed) : GradScalerOptions{};
}

}  // namespace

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
  together(config.ranks, [&] { device = chosen_device(config, log); });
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
                                " has ", mebibytes(capacity))};
}

double training_bytes_per_weight(const Config& config, Device device) {
  const Amp amp{chosen_precision(config.precision, device), config.opt_level};
  const double weights = (amp.level() == OptLevel::O3 ? 0 : 4) + (is_half(amp.dtype()) ? 2 : 0);
  return weights + 4 + 8.0 / (config.optimizer.parallel.shard_optimizer ? config.ranks.count() : 1);
}

Setup::Setup(Context on_device, const Job& job, const Logger& log)
    : context(std::move(on_device)),
      parameters(context, chosen_amp(job.config, context.device(), log)),
      loss(job.build_model(parameters)),
      batches(context, job.corpus.training,
              {.batch_size = job.config.data.batch_size * job.config.grad_accum,
               .seq_len = job.config.data.seq_len,
               .shuffle = job.corpus.shuffle,
               .seed = static_cast<uint64_t>(job.config.seed),
               .vocab_size = job.corpus.vocab_size}) {}

TrainStep Setup::make_train_step(const Config& config,
                                 std::function<void(const StepMetrics&)> on_step) const {
  return {FusedAdam{parameters, config.optimizer},
          loss,
          {.scaler = scaler_options(config),
           .on_step = std::move(on_step),
           .micro_batches = config.grad_accum}};
}

}  // namespace hs
