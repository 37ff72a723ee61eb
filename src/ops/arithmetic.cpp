#include "kernels/arithmetic.h"

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "src/ops/op.h"

namespace hs {
namespace {

using kernels::BinaryOp;

/// Whether `part`, apart from leading ones, is the tail of `whole`.
bool repeats_into(const Shape& part, const Shape& whole) {
  const auto start = std::ranges::find_if(part, [](int64_t size) { return size != 1; });
  return part.size() <= whole.size() &&
         std::equal(start, part.end(), whole.end() - (part.end() - start));
}

/// The operands of a commutative op, with the one that repeats second.
struct Operands {
  Tensor whole;
  Tensor part;
  DType dtype;
};

Operands arrange(const Op& op, const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(op, {a, b});
  if (repeats_into(b.shape(), a.shape())) return {a, b, dtype};
  require(repeats_into(a.shape(), b.shape()), op.name, "shapes ", a.shape(), " and ", b.shape(),
          " do not match, and neither is the tail of the other");
  return {b, a, dtype};
}

void combine(BinaryOp op, const Tensor& whole, const Tensor& part, kernels::Output y) {
  launch(whole.context(), kernels::Binary{op, in(whole), in(part), y, whole.size(), part.size()});
}

Tensor combined(BinaryOp op, const Operands& operands) {
  Tensor y = uninitialized(operands.whole.context(), operands.whole.shape(), operands.dtype);
  combine(op, operands.whole, operands.part, out(y));
  return y;
}

/// Gives the second input, of `period` elements, the sum of `gradient` over its repeats.
void sum_repeats(const Backward& turn, const Tensor& gradient, int64_t period) {
  const Aside aside = aside_if_leaves(turn, {1});
  const kernels::Axis repeats{.length = gradient.size() / std::max<int64_t>(period, 1),
                              .inner = period};
  launch(gradient.context(), kernels::Sum{in(gradient), gradient_target(turn, 1), repeats});
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) {
  const Operands x = arrange(kAdd, a, b);
  return record(kAdd.name, {x.whole, x.part}, combined(BinaryOp::add, x),
                [period = x.part.size()](const Backward& turn) {
                  const Tensor& dy = turn.gradient();
                  turn.accumulate(0, dy);
                  if (period == dy.size()) {
                    turn.accumulate(1, dy);
                  } else if (turn.needs(1)) {
                    sum_repeats(turn, dy, period);
                  }
                });
}

Tensor sub(const Tensor& a, const Tensor& b) {
  arrange(kSub, a, b);  // so that an error names this op
  return add(a, scale(b, -1));
}

Tensor mul(const Tensor& a, const Tensor& b) {
  const Operands x = arrange(kMul, a, b);
  return record(kMul.name, {x.whole, x.part}, combined(BinaryOp::multiply, x),
                [x](const Backward& turn) {
                  const Tensor& dy = turn.gradient();
                  if (turn.needs(0)) {
                    combine(BinaryOp::multiply, dy, x.part, gradient_target(turn, 0));
                  }
                  if (!turn.needs(1)) return;
                  if (x.part.size() == dy.size()) {
                    combine(BinaryOp::multiply, dy, x.whole, gradient_target(turn, 1));
                  } else {
                    sum_repeats(turn, combined(BinaryOp::multiply, {dy, x.whole, DType::fp32}),
                                x.part.size());
                  }
                });
}

Tensor scale(const Tensor& x, float factor) {
  const DType dtype = result_type(kScale, {x});
  const Tensor y = uninitialized(x.context(), x.shape(), dtype);
  launch(x.context(), kernels::Convert{in(x), out(y), x.size(), factor});

  return record(kScale.name, {x}, y, [factor](const Backward& turn) {
    const Tensor& dy = turn.gradient();
    launch(dy.context(), kernels::Convert{in(dy), gradient_target(turn, 0), dy.size(), factor});
  });
}

}  // namespace hs
