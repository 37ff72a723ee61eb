#include "kernels/norm.h"

#include "src/ops/op.h"
#include "src/ops/reference.h"

namespace hs {
namespace {

enum Input : uint8_t { kX, kBranch, kWeight, kBias };
enum Output : uint8_t { kNormalized, kResidualSum };

struct Saved {
  kernels::NormShape shape;
  Tensor sum;
  Tensor weight;
  DeviceArray<kernels::RowStatistics> statistics;
  bool has_branch;
  DropoutDraw draw;

  kernels::BranchDropout dropout() const { return {draw.key(), draw.rate()}; }
};

void norm_backward(const Saved& saved, const Backward& node) {
  const Context& context = saved.sum.context();
  const Tensor& dy = node.gradient(kNormalized);
  const Tensor dsum = saved.has_branch ? node.gradient(kResidualSum) : Tensor{};
  if (!dy) {
    node.accumulate(kX, dsum);
    if (!node.needs(kBranch)) return;
    launch(context, kernels::Dropout{saved.draw.key(), in(dsum), gradient_target(node, kBranch),
                                     dsum.size(), saved.draw.rate()});
    return;
  }
  const int64_t parts = state_of(context).executor.with_target(
      [&](const auto& target) { return norm_backward_parts(target, saved.shape); });
  const auto parts_of = [&](Input input) {
    return node.needs(input) ? uninitialized(context, {parts, saved.shape.width}, DType::fp32)
                             : Tensor{};
  };
  const Tensor dweight_parts = parts_of(kWeight);
  const Tensor dbias_parts = parts_of(kBias);
  const kernels::NormBackward args{.shape = saved.shape,
                                   .parts = parts,
                                   .dropout = saved.dropout(),
                                   .sum = in(saved.sum),
                                   .weight = in(saved.weight),
                                   .statistics = saved.statistics.data(),
                                   .dy = in(dy),
                                   .dsum = in(dsum),
                                   .dx = gradient_target(node, kX),
                                   .dbranch = gradient_target(node, kBranch),
                                   .dweight_parts = data<float>(dweight_parts),
                                   .dbias_parts = data<float>(dbias_parts)};
  if (parts > 0) launch(context, args);

  if (dweight_parts) add_parts(node, kWeight, dweight_parts);
  if (dbias_parts) add_parts(node, kBias, dbias_parts);
}

void require_row(const Op& op, const char* name, const Tensor& row, const Tensor& x) {
  if (!row) return;
  require(row.shape() == Shape{x.dim(-1)}, op.name, name, " has shape ", row.shape(),
          ", but the last dimension of x is ", x.dim(-1));
}

Residual norm(const Op& op, bool centered, const Tensor& x, const Tensor& branch,
              const Tensor& weight, const Tensor& bias, const NormOptions& options) {
  result_type(op, {x}, {weight, bias});
  DType dtype = result_type(op, {x}, {branch});  // fp32 weights do not widen a half stream
  const kernels::NormShape shape{count_rows(op, x), x.dim(-1), centered};
  require_row(op, "weight", weight, x);
  require_row(op, "bias", bias, x);
  require(options.eps >= 0, op.name, "eps is ", options.eps, ", but must not be negative");
  if (branch) {
    require(branch.shape() == x.shape(), op.name, "branch has shape ", branch.shape(),
            ", but x has ", x.shape());
  }

  const Context& context = x.context();
  if (options.feeds_matmul) dtype = autocast_half(context).value_or(dtype);
  if (context.kernels().norm == KernelChoice::reference) {
    const Tensor sum = branch ? add(x, dropout(branch, options.branch_dropout)) : x;
    return {sum, cast(reference_norm(op, centered, sum, weight, bias, options.eps), dtype)};
  }
  const Tensor y = uninitialized(context, x.shape(), dtype);
  const Saved saved{shape,
                    branch ? uninitialized(context, x.shape(), result_type(kAdd, {x, branch})) : x,
                    weight,
                    {context, shape.rows},
                    static_cast<bool>(branch),
                    {op, context, branch ? options.branch_dropout : 0}};
  state_of(context).log.note(op.name, "fused");
  if (shape.rows > 0) {
    launch(context, kernels::NormForward{.shape = shape,
                                         .eps = options.eps,
                                         .dropout = saved.dropout(),
                                         .x = in(x),
                                         .branch = in(branch),
                                         .weight = in(weight),
                                         .bias = in(bias),
                                         .sum = out(branch ? saved.sum : Tensor{}),
                                         .y = out(y),
                                         .statistics = saved.statistics.data()});
  }

  const auto outputs = record(op.name, {x, branch, weight, bias},
                              branch ? std::vector{y, saved.sum} : std::vector{y},
                              [saved](const Backward& node) { norm_backward(saved, node); });
  return {.sum = branch ? outputs[kResidualSum] : x, .normalized = outputs[kNormalized]};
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
