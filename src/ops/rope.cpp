#include "kernels/rope.h"

#include <cmath>

#include "src/ops/qkv.h"
#include "src/ops/reference.h"

namespace hs {

Tensor rope(const Tensor& qkv, const RopeOptions& options) {
  const DType dtype = result_type(kRope, {qkv});
  const kernels::QkvShape shape = qkv_shape(kRope, qkv, options.heads, options.kv_heads);
  require(shape.head_size % 2 == 0, kRope.name, "the head size is ", shape.head_size,
          ", but must be even");
  require(options.base > 0, kRope.name, "base is ", options.base, ", but must be positive");

  const Context& context = qkv.context();
  if (context.kernels().attention == KernelChoice::reference) {
    return cast(reference_rope(qkv, shape, options), dtype);
  }
  runtime_of(context).note(kRope.name, "fused");
  const auto turn_by = [=](float direction, const Tensor& from, kernels::Output to) {
    const float log2_step = -2 * std::log2(options.base) / static_cast<float>(shape.head_size);
    launch(context,
           kernels::Rope{shape, in(from), to, options.first_position, log2_step, direction});
  };
  const Tensor y = uninitialized(context, qkv.shape(), dtype);
  turn_by(1, qkv, out(y));

  return record(kRope.name, {qkv}, y, [turn_by](const Backward& turn) {
    turn_by(-1, turn.gradient(), gradient_target(turn, 0));
  });
}

}  // namespace hs
