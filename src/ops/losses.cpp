#include "halfstep/autocast.h"
#include "kernels/cross_entropy.h"
#include "src/ops/op.h"

namespace hs {

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  result_type(kCrossEntropy, {logits});
  require_indices(kCrossEntropy, "targets", targets, logits);
  const int64_t rows = count_rows(kCrossEntropy, logits);
  const Shape leading{logits.shape().begin(), logits.shape().end() - 1};
  require(targets.shape() == leading, kCrossEntropy.name, "targets has shape ", targets.shape(),
          ", but logits of shape ", logits.shape(), " need ", leading);

  const Context& context = logits.context();
  const auto problem = [=] {
    return kernels::Classification{in(logits), data<int32_t>(targets), rows, logits.dim(-1),
                                   options.ignored_target};
  };
  const DeviceArray<kernels::LogSumExp> row_totals{context, rows};
  const DeviceArray<float> row_losses{context, rows};
  const DeviceArray<float> row_weight{context, 1};
  const Tensor loss = uninitialized(context, {}, DType::fp32);
  launch(context, kernels::CrossEntropyForward{
                      .problem = problem(),
                      .mean = options.reduction == Reduction::mean,
                      .row_totals = row_totals.data(),
                      .row_losses = row_losses.data(),
                      .row_weight = row_weight.data(),
                      .loss = data<float>(loss),
                      .bad_target = runtime_of(context).bad_index(IndexedOp::cross_entropy)});

  return record(kCrossEntropy.name, {logits}, loss, [=](const Backward& turn) {
    launch(context,
           kernels::CrossEntropyBackward{problem(), row_totals.data(), row_weight.data(),
                                         data<float>(turn.gradient()), gradient_target(turn, 0)});
  });
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  result_type(kMseLoss, {prediction, target});
  require(prediction.shape() == target.shape(), kMseLoss.name, "the prediction has shape ",
          prediction.shape(), ", but the target has ", target.shape());
  const Autocast off{prediction.context(), Precision::fp32};
  const Tensor difference = sub(cast(prediction, DType::fp32), target);
  return mean(mul(difference, difference));
}

}  // namespace hs
