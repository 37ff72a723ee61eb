// QK-norm and RoPE, for the library and for the float64 reference.
#pragma once

#include "tests/support/op_test.h"

namespace hs::test {

inline constexpr float kNormEps = 0.01F;
inline constexpr float kRopeBase = 500;

struct TransformParts {
  bool q_norm = true;
  bool k_norm = true;
  bool rope = true;
  bool zero_centered = false;
};

inline QkTransform transform_of(TransformParts has, const Tensor& q_gains, const Tensor& k_gains,
                                const Tensor& positions = {}) {
  const auto weight = [&](const Tensor& gains) {
    return has.zero_centered ? add_scalar(gains, -1) : gains;
  };
  return {.q_norm = has.q_norm ? weight(q_gains) : Tensor{},
          .k_norm = has.k_norm ? weight(k_gains) : Tensor{},
          .norm_eps = kNormEps,
          .rope = has.rope ? std::optional{RopeOptions{.base = kRopeBase}} : std::nullopt,
          .positions = positions,
          .zero_centered = has.zero_centered};
}

inline ref::Array reference_transform(ref::Array qkv, const ref::AttentionShape& s,
                                      TransformParts has, const ref::Array& q_norm,
                                      const ref::Array& k_norm,
                                      const std::vector<int32_t>& positions = {}) {
  qkv = ref::qk_norm(qkv, s, has.q_norm ? q_norm : ref::Array{}, has.k_norm ? k_norm : ref::Array{},
                     kNormEps);
  return has.rope ? ref::rope(qkv, s, kRopeBase, 0, positions) : qkv;
}

/// A norm's weights, in fp32 as a model's are: the reference would not round them. Larger ones
/// would make the softmax magnify the rounding of its scores.
inline Tensor norm_weight(const Tensor& x) {
  return add_scalar(scale(cast(x, DType::fp32), 0.125F), 0.5F);
}
inline ref::Array norm_weight(const ref::Array& x) {
  return ref::map(x, [](ref::Real value) { return value * 0.125 + 0.5; });
}

}  // namespace hs::test
