#include "src/train/setup.h"

#include <utility>

#include "src/tensor/require.h"

namespace hs {
namespace {

Amp chosen_amp(const Config& config, Device device, const Logger& log) {
  const Precision precision = chosen_precision(config, device);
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
  const Device device = config.device.value_or(Device::cuda());
  const auto reason = why_unavailable(device);
  if (!reason) return device;
  if (config.device) config.reject("device", "is " + to_string(device) + ", but " + *reason);
  if (log) log(LogLevel::info, "using the CPU, because " + *reason);
  return Device::cpu();
}

// A CPU would only convert half values back and forth; on a GPU bf16 is fast and needs no scaling.
Precision chosen_precision(const Config& config, Device device) {
  return config.precision.value_or(device.is_cuda() ? Precision::bf16 : Precision::fp32);
}

Setup::Setup(const Config& config, const Corpus& corpus, const ModelBuilder& build_model,
             const Logger& log)
    : context(chosen_device(config, log), {.seed = static_cast<uint64_t>(config.seed),
                                           .deterministic = config.deterministic,
                                           .kernels = config.kernels,
                                           .log = log}),
      parameters(context, chosen_amp(config, context.device(), log)),
      loss(build_model(parameters, config.model)),
      batches(context, corpus.training,
              {.batch_size = config.data.batch_size,
               .seq_len = config.data.seq_len,
               .shuffle = corpus.shuffle,
               .seed = static_cast<uint64_t>(config.seed)}) {}

TrainStep Setup::make_train_step(const Config& config,
                                 std::function<void(const StepMetrics&)> on_step) const {
  return {FusedAdam{parameters, config.optimizer},
          loss,
          {.scaler = scaler_options(config), .on_step = std::move(on_step)}};
}

}  // namespace hs
