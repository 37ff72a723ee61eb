// How each linear layer's factors are rounded. Under the precision fp8 each choice is logged, with
// the reason if it is bf16. A pass that records no gradients stays in bf16, as the export will.
#pragma once

#include "halfstep/tensor.h"

namespace hs {

/// What happens to a factor on its way into a product.
enum class Rounding : uint8_t { none, tf32, e4m3, e5m2 };

constexpr bool is_fp8(Rounding rounding) { return rounding >= Rounding::e4m3; }

/// It is settled in the forward pass, since backward runs without autocast.
struct Recipe {
  bool is_fp8() const { return hs::is_fp8(values); }

  Rounding values = Rounding::none;  // weights and activations
  Rounding gradients = Rounding::none;
};

/// For a product that is never in FP8.
Recipe plain_recipe(const Context& context, DType dtype);

// These take the type from `x`, which has been through autocast.
Recipe linear_recipe(const Tensor& x, const Tensor& weight);
/// For both layers of an MLP whose hidden values need never leave FP8.
Recipe mlp_recipe(const Tensor& x, const Tensor& up, const Tensor& down);
Recipe head_recipe(const Tensor& x, const Tensor& weight);

/// Whether any layer may be in FP8 here.
bool trains_in_fp8(const Context& context);

}  // namespace hs
