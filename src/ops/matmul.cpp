#include "kernels/matmul.h"

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "src/ops/op.h"

namespace hs {
namespace {

using kernels::MatmulShape;

/// Launches products of any size, the empty ones too, in the arithmetic of the forward pass.
class Multiplier {
 public:
  Multiplier(const Context& context, DType dtype)
      : context_(context),
        tf32_(dtype == DType::fp32 &&
              runtime_of(context).modes.autocast.precision() == Precision::tf32) {
    Runtime& runtime = runtime_of(context);
    if (context.device().is_cuda()) {
      runtime.note("matmul", tf32_ ? "cuBLASLt, tf32" : "cuBLASLt, " + std::string{name_of(dtype)});
    } else if (tf32_) {
      runtime.note("matmul", "Eigen, fp32", "the CPU has no TF32");
    } else {
      runtime.note("matmul", "Eigen, fp32",
                   is_half(dtype) ? "on the CPU, half values are widened to be multiplied" : "");
    }
  }

  void operator()(const MatmulShape& shape, const Tensor& a, const Tensor& b, kernels::Output c,
                  const Tensor& bias = {}) const {
    const int64_t rows = shape.batches * shape.m;
    if (rows * shape.n == 0) return;
    if (shape.k > 0) {
      launch(context_, kernels::Matmul{shape, in(a), in(b), in(bias), c, tf32_});
    } else if (bias) {
      launch(context_, kernels::Broadcast{in(bias), c, {.length = rows, .inner = shape.n}});
    } else {
      launch(context_, kernels::Fill{c, rows * shape.n, 0});
    }
  }

 private:
  Context context_;
  bool tf32_;
};

/// a [..., k] times b, plus bias, all of one type.
Tensor multiply(const Op& op, const Tensor& a, const Tensor& b, const Tensor& bias,
                bool transpose_b) {
  const bool batched = b.rank() > 2;
  const MatmulShape s{
      .batches = count_elements({b.shape().begin(), b.shape().end() - 2}),
      .m = batched ? a.dim(-2) : count_elements({a.shape().begin(), a.shape().end() - 1}),
      .n = b.dim(transpose_b ? -2 : -1),
      .k = a.dim(-1),
      .transpose_b = transpose_b};
  Shape shape = a.shape();
  shape.back() = s.n;
  const Tensor y = uninitialized(a.context(), std::move(shape), a.dtype());
  const Multiplier product{a.context(), a.dtype()};
  product(s, a, b, out(y), bias);

  return record(op.name, {a, b, bias}, y, [a, b, s, product](const Backward& turn) {
    const Tensor& dy = turn.gradient();
    if (turn.needs(1)) {
      const Aside aside = aside_if_leaf(turn, 1);
      if (s.transpose_b) {
        product({s.batches, s.n, s.k, s.m, true}, dy, a, gradient_target(turn, 1));
      } else {
        product({s.batches, s.k, s.n, s.m, true}, a, dy, gradient_target(turn, 1));
      }
    }
    if (turn.needs(2)) {
      const Aside aside = aside_if_leaf(turn, 2);
      launch(dy.context(),
             kernels::Sum{in(dy), gradient_target(turn, 2), {.length = s.m, .inner = s.n}});
    }
    if (turn.needs(0)) {
      product({s.batches, s.m, s.k, s.n, false, !s.transpose_b}, dy, b, gradient_target(turn, 0));
    }
  });
}

}  // namespace

DType check_linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const DType dtype = result_type(kLinear, {x, weight}, {bias});
  require(x.rank() > 0 && weight.rank() == 2 && weight.dim(1) == x.dim(-1), kLinear.name,
          "weight has shape ", weight.shape(), ", but must be [out, in] for x of shape ",
          x.shape());
  if (bias) {
    require(bias.shape() == Shape{weight.dim(0)}, kLinear.name, "bias has shape ", bias.shape(),
            ", but weight has ", weight.dim(0), " rows");
  }
  return dtype;
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const DType dtype = check_linear(x, weight, bias);
  return multiply(kLinear, autocast_to(x, dtype), autocast_to(weight, dtype),
                  autocast_to(bias, dtype), true);
}

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const DType dtype = result_type(kMatmul, {a, b});
  require(a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(options.transpose_b ? -1 : -2),
          kMatmul.name, "cannot multiply ", a.shape(), " by ",
          options.transpose_b ? "the transpose of " : "", b.shape());
  require(b.rank() == 2 || std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin(),
                                      b.shape().end() - 2),
          kMatmul.name, "the leading sizes of ", a.shape(), " and ", b.shape(), " differ");
  return multiply(kMatmul, autocast_to(a, dtype), autocast_to(b, dtype), {}, options.transpose_b);
}

}  // namespace hs
