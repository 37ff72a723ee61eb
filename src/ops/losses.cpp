#include "halfstep/autocast.h"
#include "src/ops/row_losses.h"

namespace hs {

int64_t check_targets(const Tensor& x, const Tensor& targets) {
  require_indices(kCrossEntropy, "targets", targets, x);
  const int64_t rows = count_rows(kCrossEntropy, x);
  const Shape leading{x.shape().begin(), x.shape().end() - 1};
  require(targets.shape() == leading, kCrossEntropy.name, "targets has shape ", targets.shape(),
          ", but an input of shape ", x.shape(), " needs ", leading);
  return rows;
}

TotalLoss total_loss(const Tensor& row_losses, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  if (options.reduction == Reduction::none) return {view_of(row_losses, targets.shape()), {}};
  const Context& context = row_losses.context();
  TotalLoss total{uninitialized(context, {}, DType::fp32), uninitialized(context, {}, DType::fp32)};
  launch(context, kernels::CrossEntropyTotal{.row_losses = data<float>(row_losses),
                                             .targets = data<int32_t>(targets),
                                             .rows = targets.size(),
                                             .ignored_target = options.ignored_target,
                                             .mean = options.reduction == Reduction::mean,
                                             .row_weight = data<float>(total.row_weight),
                                             .loss = data<float>(total.loss)});
  return total;
}

Tensor classification_loss(const Tensor& logits, int64_t classes, const Tensor& targets,
                           const CrossEntropyOptions& options) {
  const int64_t rows = check_targets(logits, targets);
  const Context& context = logits.context();
  const auto problem = [=] {
    return kernels::Classification{in(logits), data<int32_t>(targets), rows,
                                   classes,    logits.dim(-1),         options.ignored_target};
  };
  const DeviceArray<kernels::LogSumExp> row_totals{context, rows};
  const Tensor row_losses = uninitialized(context, {rows}, DType::fp32);
  launch(context,
         kernels::CrossEntropyForward{problem(), row_totals.data(), data<float>(row_losses),
                                      state_of(context).errors.word(DeviceCheck::target)});
  const TotalLoss total = total_loss(row_losses, targets, options);

  return record(kCrossEntropy.name, {logits}, total.loss,
                [=, row_weight = total.row_weight](const Backward& node) {
                  launch(context, kernels::CrossEntropyBackward{
                                      problem(), row_totals.data(), data<float>(row_weight),
                                      data<float>(node.gradient()), gradient_target(node, 0)});
                });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  result_type(kCrossEntropy, {logits});
  return classification_loss(logits, logits.rank() > 0 ? logits.dim(-1) : 0, targets, options);
}

/// `losses_of` gives one for each element, from the prediction in fp32.
template <class LossesOf>
static Tensor elementwise_loss(const Op& op, const Tensor& prediction, const Tensor& target,
                               Reduction reduction, const LossesOf& losses_of) {
  result_type(op, {prediction, target});
  require(prediction.shape() == target.shape(), op.name, "the prediction has shape ",
          prediction.shape(), ", but the target has ", target.shape());
  const Autocast off{prediction.context(), Precision::fp32};
  Tensor losses = losses_of(cast(prediction, DType::fp32));
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets, Reduction reduction) {
  return elementwise_loss(
      {"binary_cross_entropy", Cast::fp32}, logits, targets, reduction, [&](const Tensor& x) {
        const Tensor wanted = cast(targets, DType::fp32);
        return sub(mul(add_scalar(wanted, -1), log_sigmoid(neg(x))), mul(wanted, log_sigmoid(x)));
      });
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction) {
  return elementwise_loss(kMseLoss, prediction, target, reduction, [&](const Tensor& x) {
    const Tensor difference = sub(x, target);
    return mul(difference, difference);
  });
}

}  // namespace hs
