#pragma once

#include "halfstep/ops.h"
#include "kernels/rope.h"

namespace hs {

/// One op's RoPE, with its arguments checked.
class Rotation {
 public:
  /// Without `positions`, each sequence counts from 0.
  Rotation(const Context& context, const kernels::QkvShape& shape, Tensor positions,
           const RopeOptions& options);

  const kernels::QkvShape& shape() const { return shape_; }
  /// For a kernel's arguments.
  kernels::RopeAngles angles() const;
  /// `direction` is 1, or -1 for the backward pass.
  void launch(float direction, const Tensor& from, kernels::Output to) const;

 private:
  kernels::QkvShape shape_;
  Tensor positions_;
  RopeOptions options_;
};

/// `rope_at`, or `rope` if `positions` is absent.
inline Tensor rotate_packed(const Tensor& qkv, const Tensor& positions,
                            const RopeOptions& options) {
  return positions ? rope_at(qkv, positions, options) : rope(qkv, options);
}

}  // namespace hs
