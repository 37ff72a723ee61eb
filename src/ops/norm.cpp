#include "kernels/norm.h"

#include "src/autograd/tape.h"
#include "src/ops/op.h"
#include "src/ops/reference.h"
#include "src/tensor/kernel_choice.h"

namespace hs {
namespace {

using kernels::KeptRows;

enum NormInput : uint8_t { kX, kBranch, kNormWeight, kNormBias };

struct SavedNorm {
  kernels::NormShape shape;
  Tensor rows;
  KeptRows kept;
  Tensor weight;
  float gain_offset;
  DeviceArray<kernels::RowStatistics> statistics;
  /// The op's outputs are y, and then these two if it has them.
  bool has_sum;
  bool has_wide_y;
  DropoutDraw draw;

  kernels::BranchDropout dropout() const { return {draw.key(), draw.rate()}; }
};

struct Gradients {
  Tensor dy;
  Tensor dsum;
  Tensor dwide_y;
};

Gradients gradients_of(const SavedNorm& saved, const Backward& node) {
  const Tensor& dy = node.gradient(0);
  const Tensor dsum = saved.has_sum ? node.gradient(1) : Tensor{};
  const Tensor dwide_y = saved.has_wide_y ? node.gradient(saved.has_sum ? 2 : 1) : Tensor{};
  if (!dy) return {dwide_y, dsum};
  if (dsum && dwide_y) return {add(dy, dwide_y), dsum};
  return {dy, dsum, dwide_y};
}

void norm_backward(const SavedNorm& saved, const Backward& node) {
  const Context& context = saved.rows.context();
  const auto [dy, dsum, dwide_y] = gradients_of(saved, node);
  if (!dy) {
    node.accumulate(kX, dsum);
    if (!node.needs(kBranch)) return;
    launch(context, kernels::Dropout{saved.draw.key(), in(dsum), gradient_target(node, kBranch),
                                     dsum.size(), saved.draw.rate()});
    return;
  }
  const int64_t parts = state_of(context).executor.with_target(
      [&](const auto& target) { return norm_backward_parts(target, saved.shape); });
  const auto parts_of = [&](NormInput input) {
    return node.needs(input) ? uninitialized(context, {parts, saved.shape.width}, DType::fp32)
                             : Tensor{};
  };
  const Tensor dweight_parts = parts_of(kNormWeight);
  const Tensor dbias_parts = parts_of(kNormBias);
  const kernels::NormBackward args{.shape = saved.shape,
                                   .parts = parts,
                                   .dropout = saved.dropout(),
                                   .rows = in(saved.rows),
                                   .weight = in(saved.weight),
                                   .statistics = saved.statistics.data(),
                                   .dy = in(dy),
                                   .dsum = in(dsum),
                                   .dx = gradient_target(node, kX),
                                   .dbranch = gradient_target(node, kBranch),
                                   .dweight_parts = data<float>(dweight_parts),
                                   .dbias_parts = data<float>(dbias_parts),
                                   .dwide_y = in(dwide_y),
                                   .kept = saved.kept,
                                   .gain_offset = saved.gain_offset};
  if (parts > 0) launch_fastest(context, "norm backward", args);

  if (dweight_parts) add_parts(node, kNormWeight, dweight_parts);
  if (dbias_parts) add_parts(node, kNormBias, dbias_parts);
}

void require_row(const Op& op, const char* name, const Tensor& row, const Tensor& x) {
  if (!row) return;
  require(row.shape() == Shape{x.dim(-1)}, op.name, name, " has shape ", row.shape(),
          ", but the last dimension of x is ", x.dim(-1));
}

/// Beside a half dy, half rows lose nothing that matters. They take half the memory of an fp32 sum,
/// and none if they are y, which the next layer keeps.
KeptRows rows_to_keep(kernels::NormShape shape, const Tensor& sum, const Tensor& y) {
  if (is_half(sum.dtype()) || !is_half(y.dtype())) return KeptRows::sum;
  return shape.centered || y.dtype() != DType::bf16 ? KeptRows::standardized : KeptRows::y;
}

/// `dtype` is that of `normalized`, and `matmul_type` that of `normalized_for_matmul`.
Residual fused_norm(const Op& op, kernels::NormShape shape, const std::vector<Tensor>& inputs,
                    DType dtype, DType matmul_type, const NormOptions& options) {
  const Tensor& x = inputs[kX];
  const Tensor& branch = inputs[kBranch];
  const Context& context = x.context();
  const auto room = [&](DType type) { return uninitialized(context, x.shape(), type); };
  const Tensor y = room(matmul_type);
  const Tensor wide_y = dtype == matmul_type ? Tensor{} : room(dtype);
  const Tensor sum = branch ? room(result_type(kAdd, {x, branch})) : x;
  const KeptRows kept = will_record(inputs) ? rows_to_keep(shape, sum, y) : KeptRows::sum;
  const Tensor standardized = kept == KeptRows::standardized ? room(DType::fp16) : Tensor{};
  const SavedNorm saved{shape,
                        std::array{sum, standardized, y}[static_cast<size_t>(kept)],
                        kept,
                        inputs[kNormWeight],
                        options.zero_centered ? 1.0F : 0.0F,
                        {context, shape.rows},
                        static_cast<bool>(branch),
                        static_cast<bool>(wide_y),
                        {op, context, branch ? options.branch_dropout : 0}};
  state_of(context).log.note(op.name, "fused");
  if (shape.rows > 0) {
    launch(context, kernels::NormForward{.shape = shape,
                                         .eps = options.eps,
                                         .dropout = saved.dropout(),
                                         .x = in(x),
                                         .branch = in(branch),
                                         .weight = in(inputs[kNormWeight]),
                                         .bias = in(inputs[kNormBias]),
                                         .sum = out(branch ? sum : Tensor{}),
                                         .y = out(y),
                                         .statistics = saved.statistics.data(),
                                         .wide_y = out(wide_y),
                                         .standardized = out(standardized),
                                         .kept = kept,
                                         .gain_offset = saved.gain_offset});
  }

  std::vector outputs{y};
  if (branch) outputs.push_back(sum);
  if (wide_y) outputs.push_back(wide_y);
  outputs = record(op.name, inputs, outputs,
                   [saved](const Backward& node) { norm_backward(saved, node); });
  return {branch ? outputs[1] : x, wide_y ? outputs.back() : outputs[0], outputs[0]};
}

Residual norm(const Op& op, bool centered, const Tensor& x, const Tensor& branch,
              const Tensor& weight, const Tensor& bias, const NormOptions& options) {
  result_type(op, {x}, {weight, bias});
  const DType stream = result_type(op, {x}, {branch});  // fp32 weights do not widen a half stream
  const kernels::NormShape shape{count_rows(op, x), x.dim(-1), centered};
  require_row(op, "weight", weight, x);
  require_row(op, "bias", bias, x);
  require(options.eps >= 0, op.name, "eps is ", options.eps, ", but must not be negative");
  if (branch) {
    require(branch.shape() == x.shape(), op.name, "branch has shape ", branch.shape(),
            ", but x has ", x.shape());
  }

  const DType half = autocast_half(x.context()).value_or(stream);
  const DType dtype = options.feeds_matmul ? half : stream;
  const DType matmul_type = options.also_for_matmul ? half : dtype;
  if (x.context().kernels().norm == KernelChoice::fused) {
    return fused_norm(op, shape, {x, branch, weight, bias}, dtype, matmul_type, options);
  }
  const Tensor sum = branch ? add(x, dropout(branch, options.branch_dropout)) : x;
  const Tensor y =
      cast(reference_norm(op, centered, sum, reference_gain(weight, options.zero_centered), bias,
                          options.eps),
           dtype);
  const Tensor for_matmuls = cast(y, matmul_type);
  return {sum, y, for_matmuls};
}

}  // namespace

Residual add_layer_norm(const Tensor& x, const Tensor& branch, const Tensor& weight,
                        const Tensor& bias, const NormOptions& options) {
  return norm(kLayerNorm, true, x, branch, weight, bias, options);
}

Residual add_rms_norm(const Tensor& x, const Tensor& branch, const Tensor& weight,
                      const NormOptions& options) {
  return norm(kRmsNorm, false, x, branch, weight, {}, options);
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const NormOptions& options) {
  return add_layer_norm(x, {}, weight, bias, options).normalized;
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, const NormOptions& options) {
  return add_rms_norm(x, {}, weight, options).normalized;
}

}  // namespace hs
