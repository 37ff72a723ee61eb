#include "tests/support/op_test.h"

#include <algorithm>
#include <numeric>

namespace hs::test {
namespace {

Tensors each(const Tensors& tensors, const std::function<Tensor(const Tensor&)>& f) {
  Tensors results(tensors.size());
  std::ranges::transform(tensors, results.begin(), f);
  return results;
}

Tensor off_by_one(const Tensor& x) {
  const Tensor room = Tensor::zeros(x.context(), {x.size() + 1}, x.dtype());
  Tensor shifted = reshape(slice(room, 1, x.size() + 1), x.shape());
  shifted.copy_from(x);
  return shifted;
}

/// The sum of outputs[i] . weights[i], whose gradients are the weights.
Tensor weighted_total(const Tensors& outputs, const Tensors& weights) {
  Tensor total = Tensor::zeros(outputs[0].context(), {});
  for (size_t i = 0; i < outputs.size(); ++i) {
    total = add(total, sum(mul(cast(outputs[i], DType::fp32), weights[i])));
  }
  return total;
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus<>{},
                            std::multiplies<double>{});
}

}  // namespace

struct OpTest::Expected {
  Tensors output_gradients;
  std::vector<std::vector<double>> outputs;
  std::vector<std::vector<double>> gradients;
};

Tensors OpTest::apply(const OpCase& c, const Tensors& inputs) const {
  context().set_seed(0);  // the same dropout mask every time
  return c.op(inputs);
}

void OpTest::check(const OpCase& c) {
  ref::Trace::get().clear();
  Tensors inputs;
  Arrays exact;
  std::string shapes;
  for (const Shape& shape : c.inputs) {
    inputs.push_back(random(shape, dtype()));
    exact.push_back(ref::variables(inputs.back().to_floats()));
    shapes += to_string(shape);
  }
  SCOPED_TRACE("inputs " + shapes);

  Expected expected;
  expected.output_gradients =
      each(apply(c, inputs), [&](const Tensor& y) { return random(y.shape(), y.dtype()); });
  ref::Real total;
  for (const ref::Array& y : c.reference(exact)) {
    const std::vector<float> dy = expected.output_gradients.at(expected.outputs.size()).to_floats();
    ASSERT_EQ(dy.size(), y.size());
    for (size_t i = 0; i < y.size(); ++i) total += y[i] * dy[i];
    expected.outputs.push_back(ref::values_of(y));
  }
  const std::vector<double> derivatives = ref::Trace::get().derivatives(total.id);
  for (const ref::Array& x : exact) expected.gradients.push_back(ref::gradient_of(x, derivatives));

  check_once(c, inputs, expected);
  check_accumulation(c, inputs, expected);
  if (dtype() == DType::fp32) check_finite_differences(c, inputs, expected);
  SCOPED_TRACE("off by one element");
  expected.output_gradients = each(expected.output_gradients, off_by_one);
  check_once(c, each(inputs, off_by_one), expected);
}

void OpTest::check_once(const OpCase& c, const Tensors& inputs, const Expected& expected) const {
  const Tensors leaves = each(inputs, variable);
  const Tensors outputs = apply(c, leaves);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_TRUE(close(outputs[i], expected.outputs[i], tolerance_of(dtype()))) << "output " << i;
  }
  if (outputs.size() == 1) {
    backward(outputs[0], expected.output_gradients[0]);
  } else {
    backward(weighted_total(outputs, expected.output_gradients));
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    EXPECT_TRUE(
        close(leaves[i].grad(), expected.gradients[i], tolerance_of(dtype()), c.absolute_tolerance))
        << "gradient " << i;
  }
}

void OpTest::check_accumulation(const OpCase& c, const Tensors& inputs,
                                const Expected& expected) const {
  const Tensors leaves = each(inputs, variable);
  const Tensors inner = each(leaves, [](const Tensor& x) { return scale(x, 1); });
  // Four uses, so that both an op's output and a leaf have a gradient added to another.
  Tensor total = Tensor::zeros(context(), {});
  for (const Tensors* x : {&leaves, &inner, &inner, &leaves}) {
    total = add(total, weighted_total(apply(c, *x), expected.output_gradients));
  }
  backward(total);
  for (size_t i = 0; i < leaves.size(); ++i) {
    EXPECT_TRUE(close(scale(cast(leaves[i].grad(), DType::fp32), 0.25F), expected.gradients[i],
                      tolerance_of(dtype()), c.absolute_tolerance))
        << "accumulated gradient " << i;
  }
}

void OpTest::check_finite_differences(const OpCase& c, const Tensors& inputs,
                                      const Expected& expected) {
  constexpr float kStep = 0x1p-9F;
  const Tensors leaves = each(inputs, variable);
  backward(weighted_total(apply(c, leaves), expected.output_gradients));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor direction = random(inputs[i].shape());
    const auto total_at = [&](float step) {
      Tensors moved = inputs;
      moved[i] = add(inputs[i], scale(direction, step));
      const Tensors outputs = apply(c, moved);
      double total = 0;
      for (size_t j = 0; j < outputs.size(); ++j) {
        total += dot(outputs[j].to_floats(), expected.output_gradients[j].to_floats());
      }
      return total;
    };
    const std::vector<float> gradient = leaves[i].grad().to_floats();
    EXPECT_NEAR(dot(gradient, direction.to_floats()),
                (total_at(kStep) - total_at(-kStep)) / (2 * kStep),
                1e-2 * std::sqrt(dot(gradient, gradient)) + 1e-3)
        << "finite differences of input " << i;
  }
}

}  // namespace hs::test
