#include "run/diagnostics/kernel_checks.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/error.h"
#include "halfstep/precision.h"
#include "halfstep/train_step.h"

namespace hs {
namespace {

/// Results from inputs that are rounded to `stored`, computed in `dtype`.
using Subject = std::vector<Tensor> (*)(const Context&, DType stored, DType dtype);

template <NormKind Kind>
std::vector<Tensor> run_norm(const Context& context, DType stored, DType dtype) {
  return norm_trial(context, Kind, {301, 776}, stored, dtype)();
}

std::vector<Tensor> run_attention(const Context& context, DType stored, DType dtype) {
  return make_trial(context, {{2, 128, 384}}, {2, 128, 128}, stored, dtype,
                    [](const auto& x) { return attention(x[0], {.heads = 2, .causal = true}); })();
}

std::vector<Tensor> run_rope(const Context& context, DType stored, DType dtype) {
  return make_trial(context, {{2, 19, 256}}, {2, 19, 256}, stored, dtype,
                    [](const auto& x) { return rope(x[0], {.heads = 4, .kv_heads = 2}); })();
}

Precision precision_of(DType dtype) {
  if (dtype == DType::fp32) return Precision::fp32;
  return dtype == DType::fp16 ? Precision::fp16 : Precision::bf16;
}

/// With fp32 weights, as parameters are, which brings in the kernel for their gradients.
std::vector<Tensor> run_feed_forward(const Context& context, DType stored, DType dtype) {
  return make_trial(context, {{300, 72}, {200, 72}, {200}, {72, 200}, {72}}, {300, 72}, stored,
                    DType::fp32, [&](const auto& x) {
                      const Autocast autocast{context, precision_of(dtype)};
                      return feed_forward(scale(x[0], 0.125F), {x[1], x[2], x[3], x[4]},
                                          Activation::gelu);
                    })();
}

/// Three whole steps, and then the weights as autocast reads them. The gradients do not depend on
/// the weights, so every precision must take the same path.
std::vector<Tensor> run_steps(const Context& context, DType /*stored*/, DType dtype) {
  const Precision precision = precision_of(dtype);
  Parameters parameters{context, precision};
  const Linear layer{parameters, "layer", 72, 200};
  TrainStep step{FusedAdam{parameters, {.lr = 0.01F, .clip_norm = 1}}, [&](const Batch& batch) {
                   return add(sum(mul(layer.weight, batch.inputs)), sum(layer.bias));
                 }};
  for (int i = 0; i < 3; ++i) step({randn(context, layer.weight.shape())});
  step.finish();
  const Autocast autocast{context, precision};
  return {layer.weight, layer.bias, layer(randn(context, {8, 72}))};
}

double tolerance_of(DType dtype) {
  if (dtype == DType::fp32) return 1e-5;
  return dtype == DType::fp16 ? 0x1p-9 : 0x1p-6;
}

KernelCheck check_kernel(Device device, const std::string& op, Subject subject, DType dtype) {
  KernelCheck check{.op = op, .dtype = dtype, .tolerance = tolerance_of(dtype)};
  try {
    const Context fused = context_with(device, KernelChoice::fused);
    const Context reference = context_with(device, KernelChoice::reference, false);
    check.difference =
        largest_difference(subject(fused, dtype, dtype), subject(reference, dtype, DType::fp32));
    const std::vector<Implementation> used = fused.implementations();
    check.implementation = *std::ranges::find(used, op, &Implementation::op);
  } catch (const Error& error) {
    check.error = error.what();
  }
  return check;
}

}  // namespace

Trial make_trial(const Context& context, const std::vector<Shape>& shapes, const Shape& output,
                 DType stored, DType dtype, std::function<Tensor(const std::vector<Tensor>&)> op) {
  context.set_seed(0);
  const auto draw = [&](const Shape& shape) {
    return cast(randn(context, shape, 1, stored), dtype);
  };
  std::vector<Tensor> values(shapes.size());
  std::ranges::transform(shapes, values.begin(), draw);
  return [values, dy = draw(output), op = std::move(op)] {
    std::vector<Tensor> inputs(values.size());
    std::ranges::transform(values, inputs.begin(), variable);
    std::vector results{op(inputs)};
    backward(results[0], dy);
    for (const Tensor& input : inputs) results.push_back(input.grad());
    return results;
  };
}

Trial norm_trial(const Context& context, NormKind kind, const Shape& shape, DType stored,
                 DType dtype) {
  const Shape row{shape.back()};
  if (kind == NormKind::rmsnorm) {
    return make_trial(context, {shape, row}, shape, stored, dtype,
                      [](const auto& x) { return rms_norm(x[0], x[1]); });
  }
  return make_trial(context, {shape, row, row}, shape, stored, dtype,
                    [](const auto& x) { return layer_norm(x[0], x[1], x[2]); });
}

double largest_difference(const std::vector<Tensor>& results,
                          const std::vector<Tensor>& references) {
  double worst = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<float> actual = results[i].to_floats();
    const std::vector<float> expected = references[i].to_floats();
    float difference = 0;
    float largest = 0;
    for (size_t j = 0; j < actual.size(); ++j) {
      if (!std::isfinite(actual[j] - expected[j])) return INFINITY;
      difference = std::max(difference, std::abs(actual[j] - expected[j]));
      largest = std::max(largest, std::abs(expected[j]));
    }
    worst = std::max<double>(worst, largest > 0 ? difference / largest : difference);
  }
  return worst;
}

Context context_with(Device device, KernelChoice choice, bool graph) {
  return Context{device, {.kernels = {choice, choice, choice, choice, graph}, .log = nullptr}};
}

std::vector<KernelCheck> check_kernels(Device device) {
  const std::vector<std::pair<std::string, Subject>> subjects{
      {"layer_norm", run_norm<NormKind::layernorm>},
      {"rms_norm", run_norm<NormKind::rmsnorm>},
      {"attention", run_attention},
      {"rope", run_rope},
      {"feed_forward", run_feed_forward},
      {"adam", run_steps}};
  const Context context{device};
  std::vector<KernelCheck> checks;
  for (const auto& [op, subject] : subjects) {
    for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
      if (why_unsupported(context, precision_of(dtype))) continue;
      checks.push_back(check_kernel(device, op, subject, dtype));
    }
  }
  return checks;
}

}  // namespace hs
