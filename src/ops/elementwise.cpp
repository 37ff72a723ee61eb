#include <algorithm>
#include <cmath>

#include "src/autograd/tape.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

namespace f = kernels::functions;

using Operands = std::vector<Operand>;

/// Absent for the numbers.
std::vector<Tensor> tensors_of(const Operands& operands) {
  std::vector<Tensor> tensors(operands.size());
  std::ranges::transform(operands, tensors.begin(), &Operand::tensor);
  return tensors;
}

/// Those of `operands` that are no numbers, of which there must be one.
std::vector<Tensor> required_tensors(const Op& op, const Operands& operands) {
  std::vector<Tensor> tensors;
  for (const Operand& operand : operands) {
    if (!operand.number) tensors.push_back(operand.tensor);
  }
  require(!tensors.empty(), op.name, "at least one input must be a tensor");
  require_one_context(op, tensors);
  return tensors;
}

Shape common_shape(const Op& op, const std::vector<Tensor>& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    const std::optional<Shape> wider = broadcast_shapes(shape, tensor.shape());
    if (!wider) {
      refuse(op.name, "shapes ", shape, " and ", tensor.shape(),
             " do not broadcast: from the last axis back, sizes must be equal or 1");
    }
    shape = *wider;
  }
  return shape;
}

/// With `as_integers`, the numbers are passed as int32.
std::vector<StridedInput> inputs_of(const Operands& operands, const Shape& shape,
                                    bool as_integers = false) {
  std::vector<StridedInput> inputs;
  for (const Operand& operand : operands) {
    const double number = operand.number.value_or(0);
    const float constant = as_integers ? f::same_bits<float>(static_cast<int32_t>(number))
                                       : static_cast<float>(number);
    inputs.push_back(operand.tensor ? broadcast_input(operand.tensor, shape)
                                    : StridedInput{.constant = constant});
  }
  return inputs;
}

Tensor compute(const Op& op, const f::Any& function, const Operands& operands, DType dtype,
               bool as_integers = false) {
  const std::vector<Tensor> tensors = required_tensors(op, operands);
  const Shape shape = common_shape(op, tensors);
  Tensor y = uninitialized(tensors[0].context(), shape, dtype);
  launch_elementwise(y.context(),
                     {function, shape, inputs_of(operands, shape, as_integers), {out_bits(y)}});
  return y;
}

/// What the gradient of one input takes: its shape, and the operands that it reads.
struct SavedForInput {
  size_t input;
  Shape shape;
  Operands operands;
};

void backward_to(const Backward& node, const f::Any& function, const SavedForInput& saved) {
  const Tensor& dy = node.gradient();
  const auto write_to = [&](kernels::Output dx) {
    launch_elementwise(dy.context(), {function,
                                      dy.shape(),
                                      inputs_of(saved.operands, dy.shape()),
                                      {dx},
                                      static_cast<int>(saved.input),
                                      in(dy)});
  };
  if (count_elements(saved.shape) == dy.size()) {
    write_to(gradient_target(node, saved.input));
    return;
  }
  const Tensor repeats = uninitialized(dy.context(), dy.shape(), DType::fp32);
  write_to(out(repeats));
  sum_over_repeats(node, saved.input, saved.shape, repeats);
}

template <class F>
Tensor differentiable(const Op& op, const F& function, const Operands& operands, DType dtype) {
  std::vector<SavedForInput> saved;
  for (int input = 0; input < F::kArity; ++input) {
    const Tensor& x = operands[input].tensor;
    if (!will_record({x})) continue;
    Operands read = operands;
    for (int other = 0; other < F::kArity; ++other) {
      if (!F::reads(input, other)) read[other] = 0;
    }
    saved.push_back({static_cast<size_t>(input), x.shape(), std::move(read)});
  }
  return record(op.name, tensors_of(operands), compute(op, function, operands, dtype),
                [function, saved](const Backward& node) {
                  for (const SavedForInput& one : saved) backward_to(node, function, one);
                });
}

template <class F>
Tensor elementwise(const Op& op, const F& function, const Operands& operands) {
  return differentiable(op, function, operands, result_type(op, required_tensors(op, operands)));
}

Tensor sum_of(const Operand& a, const Operand& b) {
  const Tensor y =
      compute(kAdd, f::Add{}, {a, b}, result_type(kAdd, required_tensors(kAdd, {a, b})));
  const std::array shapes{a.tensor.shape(), b.tensor ? b.tensor.shape() : Shape{}};
  return record(kAdd.name, {a.tensor, b.tensor}, y, [shapes](const Backward& node) {
    for (size_t i = 0; i < shapes.size(); ++i)
      sum_over_repeats(node, i, shapes[i], node.gradient());
  });
}

bool is_int32_tensor(const Operand& x) { return x.tensor && x.tensor.dtype() == DType::int32; }

/// Whether there is an int32 tensor, and the other is one too, or a number that int32 holds.
bool are_integers(const Operand& a, const Operand& b) {
  const auto fits = [](const Operand& x) {
    const double number = x.number.value_or(NAN);
    return is_int32_tensor(x) ||
           (number == std::trunc(number) && number >= INT32_MIN && number <= INT32_MAX);
  };
  return (is_int32_tensor(a) || is_int32_tensor(b)) && fits(a) && fits(b);
}

Operand as_floats(const Operand& x) { return is_int32_tensor(x) ? cast(x.tensor, DType::fp32) : x; }

Tensor compare(std::string_view name, f::Compare relation, const Operand& a, const Operand& b) {
  relation.integers = are_integers(a, b);
  return compute({name, Cast::fp32}, relation,
                 relation.integers ? Operands{a, b} : Operands{as_floats(a), as_floats(b)},
                 DType::fp32, relation.integers);
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) { return sum_of(a, b); }
Tensor sub(const Tensor& a, const Tensor& b) { return elementwise({"sub"}, f::Sub{}, {a, b}); }
Tensor mul(const Tensor& a, const Tensor& b) { return elementwise({"mul"}, f::Mul{}, {a, b}); }
Tensor scale(const Tensor& x, float factor) {
  return elementwise({"scale"}, f::Mul{}, {x, factor});
}
Tensor rsqrt(const Tensor& x) { return elementwise({"rsqrt"}, f::Rsqrt{}, {x}); }

namespace ops {

Tensor add_scalar(const Tensor& x, float number) { return sum_of(x, number); }
Tensor neg(const Tensor& x) { return elementwise({"neg"}, f::Mul{}, {x, -1}); }
Tensor abs(const Tensor& x) { return elementwise({"abs"}, f::Abs{}, {x}); }
Tensor sign(const Tensor& x) { return elementwise({"sign"}, f::Sign{}, {x}); }
Tensor exp(const Tensor& x) { return elementwise(kExp, f::Exp{}, {x}); }
Tensor log(const Tensor& x) { return elementwise(kLog, f::Log{}, {x}); }
Tensor sqrt(const Tensor& x) { return elementwise({"sqrt"}, f::Sqrt{}, {x}); }
Tensor sin(const Tensor& x) { return elementwise({"sin"}, f::Sin{}, {x}); }
Tensor cos(const Tensor& x) { return elementwise({"cos"}, f::Cos{}, {x}); }
Tensor tanh(const Tensor& x) { return elementwise({"tanh"}, f::Tanh{}, {x}); }
Tensor log_sigmoid(const Tensor& x) { return elementwise({"log_sigmoid"}, f::LogSigmoid{}, {x}); }
Tensor sigmoid(const Tensor& x) { return elementwise({"sigmoid"}, f::Sigmoid{}, {x}); }
Tensor silu(const Tensor& x) { return elementwise({"silu"}, f::Silu{}, {x}); }

Tensor div(const Operand& a, const Operand& b) { return elementwise({"div"}, f::Div{}, {a, b}); }
Tensor pow(const Operand& a, const Operand& b) { return elementwise(kPow, f::Pow{}, {a, b}); }

Tensor minimum(const Operand& a, const Operand& b) {
  return elementwise({"minimum"}, f::Minimum{}, {a, b});
}

Tensor maximum(const Operand& a, const Operand& b) {
  return elementwise({"maximum"}, f::Maximum{}, {a, b});
}

Tensor clamp(const Tensor& x, float low, float high) {
  require(low <= high, kClamp.name, "low is ", low, ", but must be at most high (", high, ")");
  return elementwise(kClamp, f::Clamp{.low = low, .high = high}, {x});
}

Tensor eq(const Operand& a, const Operand& b) { return compare("eq", {.equal = true}, a, b); }
Tensor lt(const Operand& a, const Operand& b) { return compare("lt", {.less = true}, a, b); }
Tensor gt(const Operand& a, const Operand& b) { return compare("gt", {.greater = true}, a, b); }

Tensor le(const Operand& a, const Operand& b) {
  return compare("le", {.less = true, .equal = true}, a, b);
}

Tensor ge(const Operand& a, const Operand& b) {
  return compare("ge", {.equal = true, .greater = true}, a, b);
}

Tensor ne(const Operand& a, const Operand& b) {
  return compare("ne", {.less = true, .greater = true, .unordered = true}, a, b);
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const Operands operands{as_floats(condition.detach()), a, b};
  if (are_integers(a, b)) return compute(kWhere, f::Where{}, operands, DType::int32, true);
  const DType dtype =
      a.number && b.number ? DType::fp32 : result_type(kWhere, required_tensors(kWhere, {a, b}));
  return differentiable(kWhere, f::Where{}, operands, dtype);
}

}  // namespace ops
}  // namespace hs
