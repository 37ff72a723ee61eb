#include "run/diagnostics/bench.h"

#include <cmath>

#include "halfstep/autograd.h"
#include "halfstep/graph.h"
#include "halfstep/train_step.h"
#include "run/diagnostics/kernel_checks.h"
#include "src/base/host_random.h"
#include "src/base/require.h"

namespace hs {
namespace {

Timing time_work(const BenchOptions& options, const Context& context,
                 const std::function<void()>& work) {
  if (!options.graph) return time_calls(context, work, options.seconds);
  const Graph graph{context, work};
  return time_calls(context, [&] { graph.replay(); }, options.seconds);
}

BenchRow side_by_side(std::string name, const BenchOptions& options,
                      const std::function<BenchSide(const Context&)>& measure) {
  return {
      .name = std::move(name),
      .fused = measure(context_with(options.device, KernelChoice::fused, options.graph)),
      .reference = measure(context_with(options.device, KernelChoice::reference, options.graph))};
}

/// Linear layers that keep the size of their signal, however many there are.
std::vector<Linear> stack(Parameters& parameters, const std::vector<int64_t>& widths) {
  std::vector<Linear> layers;
  for (size_t i = 1; i < widths.size(); ++i) {
    const float deviation = 1 / std::sqrt(static_cast<float>(widths[i - 1]));
    layers.emplace_back(parameters, std::to_string(i), widths[i - 1], widths[i],
                        LinearOptions{.init_deviation = deviation});
  }
  return layers;
}

/// Many small layers: a step that the optimizer dominates.
BenchSide time_adam(const BenchOptions& options, const AdamBench& shape, const Context& context,
                    bool whole_step) {
  Parameters parameters{context};
  const std::vector<Linear> layers = stack(parameters, std::vector(shape.layers + 1, shape.width));
  // A rate this low keeps the gradients ordinary numbers for as long as the timing lasts.
  FusedAdam adam{parameters, {.lr = 1e-7F, .decay = DecayOn::all}};
  const Batch batch{randn(context, {shape.batch, shape.width})};
  const auto loss = [&](const Batch& b) {
    Tensor x = b.inputs;
    for (const Linear& layer : layers) x = layer(x);
    return mean(mul(x, x));
  };
  if (whole_step) {
    TrainStep step{adam, loss};
    return {time_calls(context, [&] { step(batch); }, options.seconds)};
  }
  backward(loss(batch));
  return {time_work(options, context, [&] { adam.step(); })};
}

Timing time_norm_floor(const BenchOptions& options, const Shape& shape, DType dtype) {
  const Context context = context_with(options.device, KernelChoice::fused, options.graph);
  const Tensor x = randn(context, shape, 1, dtype);
  const Tensor dy = randn(context, shape, 1, dtype);
  return time_work(options, context, [&] {
    const Tensor y = scale(x, 2);
    add(x, dy);
  });
}

BenchSide time_mlp(const BenchOptions& options, const AmpBench& shape, const Context& context,
                   Amp amp) {
  Parameters parameters{context, amp};
  const std::vector<Linear> layers =
      stack(parameters, {shape.width, shape.width, shape.width, shape.classes});
  HostRandom random{0, RandomUse::synthetic_data};
  std::vector<int32_t> labels(shape.batch);
  for (int32_t& label : labels) label = static_cast<int32_t>(random.below(shape.classes));
  const Batch batch{randn(context, {shape.batch, shape.width}),
                    Tensor::from_ints(context, {shape.batch}, labels)};

  Outcome outcome;
  const auto note = [&](const StepMetrics& metrics) {
    if (metrics.step > shape.steps) return;
    outcome = {metrics.loss, metrics.loss_scale, outcome.skipped_steps + (metrics.skipped ? 1 : 0)};
  };
  const auto loss = [&](const Batch& b) {
    return cross_entropy(layers[2](relu(layers[1](relu(layers[0](b.inputs))))), b.targets);
  };
  FusedAdam adam{parameters, {.lr = 1e-3F}};
  TrainStep step{adam, loss, {.on_step = note}};
  for (int64_t i = 0; i < shape.steps; ++i) step(batch);
  step.finish();
  adam.set_lr(0);  // or the timed steps would drive the gradients to denormals
  return {time_calls(context, [&] { step(batch); }, options.seconds), outcome};
}

}  // namespace

double copy_bandwidth(const BenchOptions& options) {
  const Context context = context_with(options.device, KernelChoice::fused);
  const Tensor from = randn(context, {options.device.is_cuda() ? 1 << 28 : 1 << 25});
  const Tensor to = Tensor::zeros(context, from.shape());
  const Timing timing = time_calls(context, [&] { to.copy_from(from); }, options.seconds);
  return 8 * static_cast<double>(from.size()) / timing.median;
}

std::vector<BenchRow> bench(const BenchOptions& options, const AdamBench& shape) {
  const auto row = [&](const char* name, bool whole_step) {
    return side_by_side(name, options, [&](const Context& context) {
      return time_adam(options, shape, context, whole_step);
    });
  };
  std::vector rows{row("whole step", true), row("update alone", false)};
  // Weight, gradient and both moments are read, and all but the gradient written.
  rows[1].bytes = 28 * shape.layers * (shape.width + 1) * shape.width;
  return rows;
}

std::vector<BenchRow> bench(const BenchOptions& options, const NormBench& shape) {
  std::vector<BenchRow> rows;
  for (const NormKind kind : {NormKind::layernorm, NormKind::rmsnorm}) {
    for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
      std::vector<std::vector<Tensor>> results;
      const std::string name =
          concatenate(kind == NormKind::layernorm ? "layer_norm " : "rms_norm ", dtype);
      BenchRow row = side_by_side(name, options, [&](const Context& context) {
        const Trial trial =
            norm_trial(context, kind, {shape.batch, shape.seq_len, shape.width}, dtype, dtype);
        results.push_back(trial());
        return BenchSide{time_work(options, context, trial)};
      });
      // Forward reads x and writes y; backward reads x and dy, and writes dx.
      row.bytes = 5 * results[0][0].size() * size_of(dtype);
      row.floor = time_norm_floor(options, results[0][0].shape(), dtype);
      row.difference = largest_difference(results[0], results[1]);
      rows.push_back(row);
    }
  }
  return rows;
}

std::vector<BenchRow> bench(const BenchOptions& options, const AmpBench& shape) {
  std::vector<BenchRow> rows;
  for (const OptLevel level : {OptLevel::O0, OptLevel::O1, OptLevel::O2, OptLevel::O3}) {
    const Amp amp{shape.precision, level};
    rows.push_back(side_by_side(
        concatenate(name_of(level), ' ', name_of(amp.precision())), options,
        [&](const Context& context) { return time_mlp(options, shape, context, amp); }));
  }
  return rows;
}

}  // namespace hs
