// The differentiable ops. Each runs on its inputs' context and throws InputError for bad arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "halfstep/tensor.h"

namespace hs {

#pragma GCC visibility push(default)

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
/// InputError when the host next waits for the device.
Tensor embedding(const Tensor& ids, const Tensor& table);

/// x [..., in] times the transpose of weight [out, in], plus bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

enum class Activation : uint8_t { gelu, gelu_tanh, relu, swiglu, geglu };

/// Whether it takes a gate and a value for each of its results.
constexpr bool is_gated(Activation activation) {
  return activation == Activation::swiglu || activation == Activation::geglu;
}

/// The tensors of two linear layers. The biases may be absent.
struct FeedForward {
  Tensor up_weight{};
  Tensor up_bias{};
  Tensor down_weight{};
  Tensor down_bias{};
  /// The rate of a `dropout` on what the activation gives.
  float dropout = 0;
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
  /// A query sees no later key. If their numbers differ, the last query is level with the last key.
  bool causal = false;
  float dropout = 0;
  /// 0 for `heads`. With fewer, consecutive query heads share their keys and values.
  int64_t kv_heads = 0;
  /// What the scores are multiplied by: by default, 1 / sqrt(head size).
  std::optional<float> scale{};
};

/// Scaled dot-product self-attention, from qkv [batch, length, (heads + 2 * kv_heads) * head size]
/// to [batch, length, heads * head size]. The last axis holds all of Q, then K, then V.
Tensor attention(const Tensor& qkv, const AttentionOptions& options);

/// Slows RoPE's rotations by `factor`, for a model that was extended to longer texts.
struct RopeScaling {
  /// `linear` slows them all. `llama3` slows those that turn fewer than `low_freq_factor` times in
  /// `original_length` positions, keeps those that turn over `high_freq_factor` times, and blends
  /// the ones between.
  enum class Kind : uint8_t { none, linear, llama3 };

  Kind kind = Kind::none;
  float factor = 1;
  float low_freq_factor = 1;
  float high_freq_factor = 4;
  int64_t original_length = 8192;
};

struct RopeOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  float base = 10000;
  int64_t first_position = 0;
  RopeScaling scaling{};
};

/// Rotary positions for the queries and keys of `qkv`. Element i of a head rotates with element
/// i + head size / 2, as in Hugging Face's Llama.
Tensor rope(const Tensor& qkv, const RopeOptions& options);

struct CachedAttentionOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  /// The tokens of each sequence that the cache holds already.
  int64_t past = 0;
  /// int32 [1], in place of `past`, for one new token. It is read on the device, so that one Graph
  /// serves every token. One that does not fit the cache is an InputError when the host next waits.
  Tensor position{};
  /// Rotates the queries and keys first, at their places in the cache. Only its `base` and
  /// `scaling` are read.
  std::optional<RopeOptions> rope{};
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
  /// For a result that is also the residual stream, as after a post-norm: the same kernel writes
  /// `normalized_for_matmul` too.
  bool also_for_matmul = false;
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

/// A tensor, or a number that stands for every element and has no say in the result's type.
struct Operand {
  Operand(Tensor values) : tensor(std::move(values)) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number value) : number(static_cast<double>(value)) {}

  Tensor tensor{};
  std::optional<double> number{};
};

/// What a query may see, and what is added to its scores. Each may be absent. They are read on the
/// device, so one graph serves every batch of a shape. A query that sees no key gives zeros.
struct AttentionMask {
  /// int32 [batch]: how many of each sequence's queries, and of its keys, are real. The rest are
  /// padding, which must be finite. A length out of range is an InputError when the host next
  /// waits.
  Tensor query_lengths{};
  Tensor key_lengths{};
  /// int32 [batch, queries] and [batch, keys]: a query sees only the keys that have its id. Without
  /// `key_documents`, the keys have the queries' ids.
  Tensor documents{};
  Tensor key_documents{};
  /// Added to the scaled scores. It broadcasts to [batch, heads, queries, keys], and gets a
  /// gradient.
  Tensor bias{};
};

/// A LoRA adapter. It adds scale * b a to the rows of a linear layer's weight from `first_row` on.
struct LoraAdapter {
  Tensor a{};  ///< [rank, in]
  Tensor b{};  ///< [rows, rank]
  int64_t first_row = 0;
  float scale = 1;
  /// The rate of a `dropout` on what the adapter reads.
  float dropout = 0;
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

Tensor log_softmax(const Tensor& x, int axis = -1);
/// The int32 index of the first largest element along `axis`, which is removed.
Tensor argmax(const Tensor& x, int axis = -1);
/// int32 [1]: a class drawn from logits [classes] by `fraction`, a uniform random number of at
/// least 0 and under 1. It is -1 if a logit is not finite.
Tensor sample_class(const Tensor& logits, double fraction, const SampleOptions& options = {});

/// `linear`, with `adapters` added to its weight.
Tensor adapted_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const std::vector<LoraAdapter>& adapters);

/// From q [batch, queries, heads * head size], and k and v [batch, keys, kv_heads * head size], as
/// linear layers give them, to the shape of `q`. The width of `k` gives `kv_heads`.
Tensor scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const AttentionOptions& options,
                                    const AttentionMask& mask = {});
/// `attention` of a packed `qkv`, with a mask.
Tensor masked_attention(const Tensor& qkv, const AttentionOptions& options,
                        const AttentionMask& mask);

/// `rope` of a packed `qkv` at int32 `positions` [length] or [batch, length], to which
/// `first_position` is added.
Tensor rope_at(const Tensor& qkv, const Tensor& positions, const RopeOptions& options);
/// The same for queries or keys alone: x [batch, length, heads * head size].
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RopeOptions& options);

/// `masked_attention` of `rope_at` of `linear`. Where it can, the rotation runs inside the matmul,
/// and its backward inside attention's. Without `positions`, each sequence counts from 0.
Tensor rotary_self_attention(const Tensor& x, const Tensor& qkv_weight, const Tensor& qkv_bias,
                             const Tensor& positions, const RopeOptions& rope_options,
                             const AttentionOptions& options, const AttentionMask& mask = {});

}  // namespace ops

using namespace ops;

#pragma GCC visibility pop

}  // namespace hs

template <>
struct std::tuple_size<hs::Residual> : std::integral_constant<size_t, 2> {};

template <size_t Index>
struct std::tuple_element<Index, hs::Residual> {
  using type = hs::Tensor;
};
