#include "src/ops/rope.h"

#include <cmath>
#include <numbers>

#include "src/ops/qkv.h"
#include "src/ops/reference.h"

namespace hs {
namespace {

void require_positions(const Tensor& positions, const Context& context,
                       const kernels::QkvShape& s) {
  require(positions.dtype() == DType::int32, kRope.name, "positions must be an int32 tensor");
  require(positions.context() == context, kRope.name, "the inputs are of different contexts");
  const Shape& shape = positions.shape();
  require(
      shape == Shape{s.length} || shape == Shape{1, s.length} || shape == Shape{s.batch, s.length},
      kRope.name, "positions has shape ", shape, ", but must be [", s.length, "] or [", s.batch,
      ", ", s.length, "]");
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

Tensor rotate(const Tensor& x, const kernels::QkvShape& shape, const Tensor& positions,
              const RopeOptions& options) {
  const DType dtype = result_type(kRope, {x});
  const Context& context = x.context();
  const Rotation rotation{context, shape, positions, options};
  if (context.kernels().attention == KernelChoice::reference) {
    return cast(reference_rope(x, shape, positions, options), dtype);
  }

  state_of(context).log.note(kRope.name, "fused");
  const Tensor y = uninitialized(context, x.shape(), dtype);
  rotation.launch(1, x, out(y));
  return record(kRope.name, {x}, y, [rotation](const Backward& node) {
    rotation.launch(-1, node.gradient(), gradient_target(node, 0));
  });
}

}  // namespace

Rotation::Rotation(const Context& context, const kernels::QkvShape& shape, Tensor positions,
                   const RopeOptions& options)
    : shape_(shape), positions_(std::move(positions)), options_(options) {
  if (positions_) require_positions(positions_, context, shape);
  require(shape.head_size % 2 == 0, kRope.name, "the head size is ", shape.head_size,
          ", but must be even");
  require(options.base > 0, kRope.name, "base is ", options.base, ", but must be positive");
  require_scaling(options.scaling);
}

kernels::RopeAngles Rotation::angles() const {
  return {data<int32_t>(positions_), positions_ ? positions_.size() : shape_.length,
          options_.first_position, frequencies_of(options_, shape_.head_size)};
}

void Rotation::launch(float direction, const Tensor& from, kernels::Output to) const {
  hs::launch(from.context(), kernels::Rope{shape_, in(from), to, angles(), direction});
}

Tensor rope(const Tensor& qkv, const RopeOptions& options) {
  require_one_context(kRope, {qkv});
  return rotate(qkv, qkv_shape(kRope, qkv.shape(), options.heads, options.kv_heads), {}, options);
}

Tensor ops::rope_at(const Tensor& qkv, const Tensor& positions, const RopeOptions& options) {
  require_one_context(kRope, {qkv});
  const kernels::QkvShape shape = qkv_shape(kRope, qkv.shape(), options.heads, options.kv_heads);
  require_indices(kRope, "positions", positions, qkv);
  return rotate(qkv, shape, positions, options);
}

Tensor ops::rotary_embedding(const Tensor& x, const Tensor& positions, const RopeOptions& options) {
  require_one_context(kRope, {x});
  require(options.kv_heads == 0, kRope.name,
          "rotary_embedding takes no kv_heads; for keys, give their number as heads");
  const int64_t head_size = head_size_of(kRope, "x", x, options.heads);
  require_indices(kRope, "positions", positions, x);
  return rotate(x, {x.dim(0), x.dim(1), options.heads, 0, head_size}, positions, options);
}

}  // namespace hs
