#include "src/ops/qk_transform.h"

#include <cmath>
#include <numbers>

#include "kernels/qk_transform.h"
#include "src/autograd/tape.h"
#include "src/ops/product.h"
#include "src/ops/qkv.h"
#include "src/ops/reference.h"
#include "src/ops/rope_table.h"

namespace hs {
namespace {

constexpr const char* kQkNorm = "qk_norm";

// Enough blocks for any GPU, and few enough rows for one launch to add up.
int64_t parts_for(const kernels::QkvShape& shape) { return std::min<int64_t>(shape.tokens(), 512); }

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

/// Whether kernels can work its angles out from a few numbers.
bool needs_no_table(const RopeOptions& options, int64_t head_size) {
  return options.scaling.kind <= RopeScaling::Kind::llama3 &&
         options.scaling.attention_factor == 1 && 2 * rope_pairs(options, head_size) == head_size;
}

void require_norm(const char* name, const Tensor& weight, const Context& context, float eps,
                  int64_t head_size) {
  if (!weight) return;
  require(weight.dtype() != DType::int32 && weight.context() == context, kQkNorm, name,
          " must be a floating-point tensor of the same context");
  require(weight.shape() == Shape{head_size}, kQkNorm, name, " has shape ", weight.shape(),
          ", but the head size is ", head_size);
  require(head_size <= kernels::kWidestNormalizedHead, kQkNorm, "the head size is ", head_size,
          ", but must be at most ", kernels::kWidestNormalizedHead);
  require(eps >= 0, kQkNorm, "norm_eps is ", eps, ", but must not be negative");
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

}  // namespace

QkPass::QkPass(const Context& context, const kernels::QkvShape& shape, QkTransform transform,
               int64_t first_position, Tensor offsets)
    : shape_(shape),
      transform_(std::move(transform)),
      first_position_(first_position),
      offsets_(std::move(offsets)) {
  require_norm("q_norm", transform_.q_norm, context, transform_.norm_eps, shape.head_size);
  require_norm("k_norm", transform_.k_norm, context, transform_.norm_eps, shape.head_size);
  if (!transform_.rope) return;
  require_rope(*transform_.rope, shape.head_size);
  if (transform_.positions) require_positions(transform_.positions, context, shape);
  if (const Tensor& last = transform_.last_positions) {
    require(last.dtype() == DType::int32 && last.context() == context && last.size() == shape.batch,
            kRope.name, "last_positions must be int32, with one for each row");
  }
  if (needs_no_table(*transform_.rope, shape.head_size)) return;
  const std::vector<float> table = rope_table(*transform_.rope, shape.head_size);
  table_ = constant(context, {std::ssize(table)}, table, DType::fp32);
}

kernels::QkTransform QkPass::args() const {
  const auto& [q_norm, k_norm, eps, options, positions, last_positions, zero_centered] = transform_;
  kernels::QkTransform args{in(q_norm), in(k_norm), zero_centered ? 1.0F : 0.0F, eps};
  if (options) {
    const RopeScaling& scaling = options->scaling;
    const bool has_two_tables = scaling.kind == RopeScaling::Kind::longrope;
    args.rope = {data<int32_t>(positions),
                 positions ? positions.size() : shape_.length,
                 first_position_,
                 frequencies_of(*options, shape_.head_size),
                 data<float>(table_),
                 static_cast<int32_t>(rope_pairs(*options, shape_.head_size)),
                 has_two_tables ? static_cast<int32_t>(scaling.original_length) : 0,
                 scaling.attention_factor,
                 data<int32_t>(last_positions),
                 static_cast<int32_t>(shape_.length)};
  }
  return args;
}

Tensor QkPass::operator()(const Tensor& x, DType dtype) const {
  if (is_identity()) return x;
  if (x.context().kernels().attention == KernelChoice::reference) {
    return cast(reference_qk_transform(x, shape_, transform_, first_position_, offsets_), dtype);
  }
  const Tensor y = uninitialized(x.context(), x.shape(), dtype);
  forward(x, y, {});
  return record(kRope.name, {x, transform_.q_norm, transform_.k_norm}, y,
                [pass = *this](const Backward& node) {
                  pass.backward(node, 1, {}, node.gradient(), gradient_target(node, 0));
                });
}

Tensor QkPass::allocate_raw(const Tensor& x, bool qkv_needs_gradient) const {
  if (!normalizes() || !(qkv_needs_gradient || will_record(weights()))) return {};
  return uninitialized(x.context(), {shape_.tokens(), shape_.qk_width()}, x.dtype());
}

void QkPass::note(const Context& context, std::string_view way, std::string_view reason) const {
  ImplementationLog& log = state_of(context).log;
  if (normalizes()) log.note(kQkNorm, way, reason);
  if (transform_.rope) log.note(kRope.name, way, reason);
}

void QkPass::forward(const Tensor& x, const Tensor& y, const Tensor& raw,
                     std::string_view reason) const {
  note(x.context(), "fused", reason);
  if (is_identity() || x.size() == 0) return;
  launch(x.context(), kernels::TransformHeads{shape_, args(), data<int32_t>(offsets_), in(x),
                                              out(y), out(raw), false, parts_for(shape_)});
}

void QkPass::backward(const Backward& node, size_t first_weight, const Tensor& raw,
                      const Tensor& dy, kernels::Output dx) const {
  if (is_identity() || dy.size() == 0) return;
  const int64_t parts = parts_for(shape_);
  const auto parts_of = [&](size_t input) {
    return node.needs(input) ? uninitialized(dy.context(), {parts, shape_.head_size}, DType::fp32)
                             : Tensor{};
  };
  const Tensor dq_norm = parts_of(first_weight);
  const Tensor dk_norm = parts_of(first_weight + 1);
  launch(dy.context(),
         kernels::TransformHeads{shape_, args(), data<int32_t>(offsets_), in(dy), dx, out(raw),
                                 true, parts, data<float>(dq_norm), data<float>(dk_norm)});
  if (dq_norm) add_parts(node, first_weight, dq_norm);
  if (dk_norm) add_parts(node, first_weight + 1, dk_norm);
}

void QkPass::backward_inside(
    const Backward& node, size_t first_weight, const Tensor& raw,
    const std::function<void(const kernels::AppliedQkTransform&)>& kernel) const {
  const auto parts_of = [&](size_t input, int64_t heads) {
    const Shape shape{kernels::AppliedQkTransform::parts(shape_, heads), shape_.head_size};
    return node.needs(input) ? uninitialized(raw.context(), shape, DType::fp32) : Tensor{};
  };
  const std::array parts{parts_of(first_weight, shape_.heads),
                         parts_of(first_weight + 1, shape_.kv_heads)};
  kernel({args(), in(raw), data<float>(parts[0]), data<float>(parts[1])});
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) continue;
    const SideStream side = side_stream_if_leaves(node, {first_weight + i});
    sum_columns(parts[i], gradient_target(node, first_weight + i));
  }
}

Tensor rope(const Tensor& x, const RopeOptions& options, const Tensor& positions) {
  const DType dtype = result_type(kRope, {x});
  kernels::QkvShape shape;
  if (options.packed) {
    shape = qkv_shape(kRope, x.shape(), options.heads, options.kv_heads);
  } else {
    require(options.kv_heads == 0, kRope.name,
            "takes kv_heads only for a packed tensor; for keys, give their number as heads");
    const int64_t head_size = head_size_of(kRope, "x", x, options.heads);
    shape = {x.dim(0), x.dim(1), options.heads, 0, head_size};
  }
  const QkTransform transform{.rope = options, .positions = positions};
  return QkPass{x.context(), shape, transform, options.first_position}(x, dtype);
}

}  // namespace hs
