#include "kernels/rope.h"

#include <cmath>
#include <numbers>

#include "src/ops/qkv.h"
#include "src/ops/reference.h"

namespace hs {
namespace {

void require_positions(const Tensor& positions, const Tensor& x) {
  require_indices(kRope, "positions", positions, x);
  const Shape& shape = positions.shape();
  require(
      shape == Shape{x.dim(1)} || shape == Shape{1, x.dim(1)} || shape == Shape{x.dim(0), x.dim(1)},
      kRope.name, "positions has shape ", shape, ", but must be [", x.dim(1), "] or [", x.dim(0),
      ", ", x.dim(1), "]");
}

void require_scaling(const RopeScaling& scaling) {
  require(scaling.factor > 0 && scaling.original_length > 0 &&
              scaling.high_freq_factor > scaling.low_freq_factor,
          kRope.name,
          "scaling needs a positive factor and original_length, and a high_freq_factor above "
          "low_freq_factor");
}

kernels::RopeFrequencies frequencies_of(const RopeOptions& options, int64_t head_size) {
  const RopeScaling& scaling = options.scaling;
  kernels::RopeFrequencies frequencies{-2 * std::log2(options.base) /
                                       static_cast<float>(head_size)};
  if (scaling.kind != RopeScaling::Kind::none) frequencies.slowest = 1 / scaling.factor;
  if (scaling.kind == RopeScaling::Kind::llama3) {
    const float turns =
        static_cast<float>(scaling.original_length) / (2 * std::numbers::pi_v<float>);
    const float band = scaling.high_freq_factor - scaling.low_freq_factor;
    frequencies.blend_slope = turns / band;
    frequencies.blend_offset = -scaling.low_freq_factor / band;
  }
  return frequencies;
}

/// Without `positions`, each sequence counts from 0.
Tensor rotate(const Tensor& x, const kernels::QkvShape& shape, const Tensor& positions,
              const RopeOptions& options) {
  const DType dtype = result_type(kRope, {x});
  require(shape.head_size % 2 == 0, kRope.name, "the head size is ", shape.head_size,
          ", but must be even");
  require(options.base > 0, kRope.name, "base is ", options.base, ", but must be positive");
  require_scaling(options.scaling);
  const Context& context = x.context();
  if (context.kernels().attention == KernelChoice::reference) {
    return cast(reference_rope(x, shape, positions, options), dtype);
  }

  state_of(context).log.note(kRope.name, "fused");
  const auto rotate_by = [=](float direction, const Tensor& from, kernels::Output to) {
    launch(context,
           kernels::Rope{shape, in(from), to, data<int32_t>(positions),
                         positions ? positions.size() : shape.length, options.first_position,
                         frequencies_of(options, shape.head_size), direction});
  };
  const Tensor y = uninitialized(context, x.shape(), dtype);
  rotate_by(1, x, out(y));
  return record(kRope.name, {x}, y, [rotate_by](const Backward& node) {
    rotate_by(-1, node.gradient(), gradient_target(node, 0));
  });
}

}  // namespace

Tensor rope(const Tensor& qkv, const RopeOptions& options) {
  require_one_context(kRope, {qkv});
  return rotate(qkv, qkv_shape(kRope, qkv, options.heads, options.kv_heads), {}, options);
}

Tensor ops::rope_at(const Tensor& qkv, const Tensor& positions, const RopeOptions& options) {
  require_one_context(kRope, {qkv});
  const kernels::QkvShape shape = qkv_shape(kRope, qkv, options.heads, options.kv_heads);
  require_positions(positions, qkv);
  return rotate(qkv, shape, positions, options);
}

Tensor ops::rotary_embedding(const Tensor& x, const Tensor& positions, const RopeOptions& options) {
  require_one_context(kRope, {x});
  require(options.kv_heads == 0, kRope.name,
          "rotary_embedding takes no kv_heads; for keys, give their number as heads");
  const int64_t head_size = head_size_of(kRope, "x", x, options.heads);
  require_positions(positions, x);
  return rotate(x, {x.dim(0), x.dim(1), options.heads, 0, head_size}, positions, options);
}

}  // namespace hs
