// The ops of linear layers.
#pragma once

#include <cstdint>
#include <vector>

#include "halfstep/tensor.h"

namespace [[gnu::visibility("default")]] hs {

/// A LoRA adapter. It adds scale * b a to the rows of a linear layer's weight from `first_row` on.
struct LoraAdapter {
  Tensor a{};  ///< [rank, in]
  Tensor b{};  ///< [rows, rank]
  int64_t first_row = 0;
  float scale = 1;
  /// The rate of a `dropout` on what the adapter reads.
  float dropout = 0;
};

/// What a linear layer multiplies by and adds.
struct Weight {
  Tensor values{};  ///< [out, in]
  Tensor bias{};    ///< [out], or absent
  std::vector<LoraAdapter> adapters{};
};

/// x [..., in] times the transpose of the weight with its adapters, plus its bias.
Tensor linear(const Tensor& x, const Weight& weight);
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// The gate of `geglu` is `gelu_tanh`, and that of `geglu_erf` is the exact `gelu`.
enum class Activation : uint8_t { gelu, gelu_tanh, relu, swiglu, geglu, geglu_erf };

/// Whether it takes a gate and a value for each of its results.
constexpr bool is_gated(Activation activation) {
  return activation == Activation::swiglu || activation == Activation::geglu ||
         activation == Activation::geglu_erf;
}

/// What comes between the two layers of an MLP.
struct FeedForwardOptions {
  Activation activation = Activation::gelu;
  /// The rate of a `dropout` on what the activation gives.
  float dropout = 0;
  /// What that is multiplied by, so that a large result fits in fp16.
  float hidden_scale = 1;
};

/// down(activation(up(x))). Where it can, the activation runs inside the matmuls of both passes.
Tensor feed_forward(const Tensor& x, const Weight& up, const Weight& down,
                    const FeedForwardOptions& options);

/// The tensors of two linear layers. The biases may be absent.
struct FeedForward {
  Tensor up_weight{};
  Tensor up_bias{};
  Tensor down_weight{};
  Tensor down_bias{};
  /// The rate of a `dropout` on what the activation gives.
  float dropout = 0;
};

/// The same for layers that are plain tensors.
Tensor feed_forward(const Tensor& x, const FeedForward& weights, Activation activation);

}  // namespace hs
