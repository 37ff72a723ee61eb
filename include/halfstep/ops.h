// The differentiable ops. Each runs on its inputs' context and throws InputError for bad arguments.
#pragma once

#include <cstdint>

#include "halfstep/tensor.h"

namespace hs {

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
/// Between floating-point types.
Tensor cast(const Tensor& x, DType dtype);

/// Elementwise. An operand whose shape is the tail of the other's, a scalar too, is repeated.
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
/// InputError when the host next waits for the device.
Tensor embedding(const Tensor& ids, const Tensor& table);

/// x [..., in] times the transpose of weight [out, in], plus bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

enum class Activation : uint8_t { gelu, gelu_tanh, relu, swiglu };

/// The tensors of two linear layers. The biases may be absent.
struct FeedForward {
  Tensor up_weight;
  Tensor up_bias;
  Tensor down_weight;
  Tensor down_bias;
};

/// down(activation(up(x))). Where it can, the activation runs inside the matmuls of both passes.
Tensor feed_forward(const Tensor& x, const FeedForward& weights, Activation activation);

struct MatmulOptions {
  bool transpose_b = false;
};

/// a [..., m, k] times b [k, n], or times b [..., k, n] with the same leading sizes.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

struct AttentionOptions {
  int64_t heads = 1;
  bool causal = false;
  float dropout = 0;
  /// 0 for `heads`. With fewer, consecutive query heads share their keys and values.
  int64_t kv_heads = 0;
};

/// Scaled dot-product self-attention, from qkv [batch, length, (heads + 2 * kv_heads) * head size]
/// to [batch, length, heads * head size]. The last axis holds all of Q, then K, then V.
Tensor attention(const Tensor& qkv, const AttentionOptions& options);

struct RopeOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  float base = 10000;
  int64_t first_position = 0;
};

/// Rotary positions for the queries and keys of `qkv`. Element i of a head turns with element
/// i + head size / 2, as in Hugging Face's Llama.
Tensor rope(const Tensor& qkv, const RopeOptions& options);

struct CachedAttentionOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  /// The tokens of each sequence that the cache holds already.
  int64_t past = 0;
};

/// Causal attention for generation, with no backward. It appends the keys and values of `qkv` to
/// `cache` [batch, capacity, 2 * kv_heads * head size], and attends to all that is there.
Tensor cached_attention(const Tensor& qkv, const Tensor& cache,
                        const CachedAttentionOptions& options);

struct NormOptions {
  float eps = 1e-5F;
  /// For a result that only matmuls read: writes it in autocast's half type, which saves a cast.
  bool feeds_matmul = false;
  /// The rate of a `dropout` on the branch, before it is added.
  float branch_dropout = 0;
};

/// Along the last axis, with fp32 statistics. `weight` and `bias` may be absent.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  const NormOptions& options = {});
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, const NormOptions& options = {});

struct Residual {
  Tensor sum;
  Tensor normalized;
};

/// x + branch and its norm, from one kernel. `branch` may be absent.
Residual add_layer_norm(const Tensor& x, const Tensor& branch, const Tensor& weight = {},
                        const Tensor& bias = {}, const NormOptions& options = {});
Residual add_rms_norm(const Tensor& x, const Tensor& branch, const Tensor& weight = {},
                      const NormOptions& options = {});

enum class Reduction : uint8_t { mean, sum };

inline constexpr int32_t kIgnoredTarget = -100;

struct CrossEntropyOptions {
  int32_t ignored_target = kIgnoredTarget;
  /// A mean is over the targets that are not ignored, and is 0 if there are none.
  Reduction reduction = Reduction::mean;
};

/// An fp32 scalar, from logits [..., classes] and int32 targets [...].
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

struct LinearCrossEntropyOptions {
  int32_t ignored_target = kIgnoredTarget;
  Reduction reduction = Reduction::mean;
  /// Logits larger than this are never held whole, but made and used a chunk of rows at a time.
  /// Unless under NoGrad, the forward pass then does the work of backward too.
  int64_t max_logit_bytes = 600'000'000;
};

/// The cross-entropy of linear(x, weight, bias). A number of classes that would miss the tensor
/// cores, such as 50257, is padded inside.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const LinearCrossEntropyOptions& options = {});

/// The mean squared difference, as an fp32 scalar.
Tensor mse_loss(const Tensor& prediction, const Tensor& target);

}  // namespace hs
