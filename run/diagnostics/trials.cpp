#include "run/diagnostics/trials.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "halfstep/autograd.h"

namespace hs {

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

}  // namespace hs
