// The differentiable ops. Each runs on its inputs' context and throws InputError for bad arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "halfstep/attention.h"
#include "halfstep/linear.h"
#include "halfstep/losses.h"
#include "halfstep/tensor.h"

namespace [[gnu::visibility("default")]] hs {

/// Normal values with mean 0, from the context's random numbers.
Tensor randn(const Context& context, Shape shape, float deviation = 1, DType dtype = DType::fp32);

/// A view with another shape. One size may be -1.
Tensor reshape(const Tensor& x, Shape shape);
/// A view of [begin, end) along the first axis.
Tensor slice(const Tensor& x, int64_t begin, int64_t end);
/// A copy with two axes exchanged.
Tensor transpose(const Tensor& x, int first, int second);
/// A copy with a new axis of `count` repeats at position `axis` of the result.
Tensor repeat(const Tensor& x, int axis, int64_t count);
/// To int32 it rounds toward zero, and has no gradient.
Tensor cast(const Tensor& x, DType dtype);

/// Elementwise, with NumPy's broadcasting: from the last axis back, sizes are equal or 1.
Tensor add(const Tensor& a, const Tensor& b);
Tensor sub(const Tensor& a, const Tensor& b);
Tensor mul(const Tensor& a, const Tensor& b);
Tensor scale(const Tensor& x, float factor);

/// Over all elements, or along one axis, which is removed.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, int axis);
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, int axis);

Tensor relu(const Tensor& x);
/// The exact form, with erf.
Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);
/// silu(gate) * value, where the last axis of `x` is the gate and then the value.
Tensor swiglu(const Tensor& x);
/// 1 / sqrt(x)
Tensor rsqrt(const Tensor& x);
/// Along the last axis.
Tensor softmax(const Tensor& x);
/// Zeroes each element with probability `rate` and scales up the rest, except under Inference.
Tensor dropout(const Tensor& x, float rate);

/// The rows of `table` [rows, width] at the int32 `ids`. An id outside the table gives NaN, and an
/// InputError when the host next waits for the device. `positions` [length, width] is added to each
/// sequence of ids [..., length] in the same pass.
Tensor embedding(const Tensor& ids, const Tensor& table, const Tensor& positions = {});

struct MatmulOptions {
  bool transpose_b = false;
};

/// a [..., m, k] times b [k, n], or times b [..., k, n] with the same leading sizes.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

struct NormOptions {
  float eps = 1e-5F;
  /// For a result that only matmuls read: writes it in autocast's half type, which saves a cast.
  bool feeds_matmul = false;
  /// The rate of a `dropout` on the branch, before it is added.
  float branch_dropout = 0;
  /// For a result that is also the residual stream, as after a post-norm: the same kernel writes
  /// `normalized_for_matmul` too.
  bool also_for_matmul = false;
  /// The gain is 1 + weight, as in Gemma, with the sum in fp32.
  bool zero_centered = false;
};

/// Along the last axis, with fp32 statistics. `weight` and `bias` may be absent.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  const NormOptions& options = {});
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, const NormOptions& options = {});

struct Residual {
  Tensor sum{};
  Tensor normalized{};
  /// With `also_for_matmul`, it is in autocast's half type. Otherwise it is `normalized`.
  Tensor normalized_for_matmul{};

  /// For `auto [sum, normalized] = add_layer_norm(x, branch)`.
  template <size_t Index>
  const Tensor& get() const& {
    return Index == 0 ? sum : normalized;
  }
  template <size_t Index>
  Tensor& get() & {
    return Index == 0 ? sum : normalized;
  }
  template <size_t Index>
  Tensor&& get() && {
    return std::move(get<Index>());
  }
};

/// x + branch and its norm, from one kernel. `branch` may be absent.
Residual add_layer_norm(const Tensor& x, const Tensor& branch, const Tensor& weight = {},
                        const Tensor& bias = {}, const NormOptions& options = {});
Residual add_rms_norm(const Tensor& x, const Tensor& branch, const Tensor& weight = {},
                      const NormOptions& options = {});

/// A tensor, or a number that stands for every element and has no say in the result's type.
struct Operand {
  Operand(Tensor values) : tensor(std::move(values)) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number value) : number(static_cast<double>(value)) {}

  Tensor tensor{};
  std::optional<double> number{};
};

struct SampleOptions {
  /// 0 always takes the likeliest class.
  float temperature = 1;
  /// Draws from only this many of the likeliest classes; 0 for all.
  int64_t top_k = 0;
  /// And of those, from only the fewest whose probabilities add up to this.
  float top_p = 1;
};

// Call these as hs::exp and so on. Argument-dependent lookup does not find them, so they cannot
// clash with a program's own functions of such common names.
namespace ops {

/// int32 [count]: 0, 1, 2 and so on. Unlike `Tensor::from_ints`, it may be part of a Graph.
Tensor arange(const Context& context, int64_t count);

// These copy elements, int32 ones too.

/// Axis i of the result is axis `axes[i]` of `x`.
Tensor permute(const Tensor& x, const std::vector<int>& axes);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// [begin, end) along any axis. Along the first it is a view, as `slice`.
Tensor slice_axis(const Tensor& x, int axis, int64_t begin, int64_t end);
/// Consecutive slices, whose `sizes` add up to that of the axis.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis = 0);
Tensor concat(const std::vector<Tensor>& tensors, int axis = 0);
/// The elements at the int32 `indices` along `axis`. Along the other axes, `indices` has the sizes
/// of `x`. An index out of range gives NaN, and an InputError when the host next waits.
Tensor gather(const Tensor& x, int axis, const Tensor& indices);

// These are elementwise, and broadcast as `add` does.

Tensor add_scalar(const Tensor& x, float number);
Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
/// log(sigmoid(x)), which stays finite.
Tensor log_sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor div(const Operand& a, const Operand& b);
Tensor pow(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
/// Either bound may be infinite.
Tensor clamp(const Tensor& x, float low, float high);

/// fp32 ones and zeros, with no gradient. They take int32 tensors too.
Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
/// `a` where `condition`, of any type, is not zero, and else `b`. Both may be int32.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// gelu_tanh(gate) * value, laid out as for `swiglu`.
Tensor geglu(const Tensor& x);
/// The same with the exact gelu.
Tensor geglu_erf(const Tensor& x);

Tensor log_softmax(const Tensor& x, int axis = -1);
/// The int32 index of the first largest element along `axis`, which is removed.
Tensor argmax(const Tensor& x, int axis = -1);
/// int32 [1]: a class drawn from logits [classes] by `fraction`, a uniform random number of at
/// least 0 and under 1. It is -1 if a logit is not finite.
Tensor sample_class(const Tensor& logits, double fraction, const SampleOptions& options = {});

}  // namespace ops

using namespace ops;

}  // namespace hs

template <>
struct std::tuple_size<hs::Residual> : std::integral_constant<size_t, 2> {};

template <size_t Index>
struct std::tuple_element<Index, hs::Residual> {
  using type = hs::Tensor;
};
