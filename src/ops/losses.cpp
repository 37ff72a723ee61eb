#include "halfstep/autocast.h"
#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "src/autograd/tape.h"
#include "src/ops/op.h"

namespace hs {
namespace {

// Tensor cores need rows of whole 16-byte units, and are at their best with whole tiles.
constexpr int64_t kAlignedClasses = 8;
constexpr int64_t kPaddedClasses = 64;

/// `x` in `dtype`, with zeros after it up to `rows` rows. Absent if `x` is.
Tensor padded(const Tensor& x, int64_t rows, DType dtype) {
  if (!x) return x;
  Shape shape = x.shape();
  shape[0] = rows;
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  view_of(y, x.shape()).copy_from(autocast_to(x.detach(), dtype));
  launch(x.context(), kernels::Fill{advance(out(y), x.size()), y.size() - x.size(), 0});

  Tensor result = record("pad", {x}, y, [original = x.shape()](const Backward& turn) {
    turn.accumulate(0, view_of(turn.gradient(), original));
  });
  // As wide as x's own gradient, so that a parameter's is never rounded to a half type.
  if (result.requires_grad()) TensorParts::slot(result)->dtype = TensorParts::slot(x)->dtype;
  return result;
}

/// Over the first `classes` of each row of logits.
Tensor classification_loss(const Tensor& logits, int64_t classes, const Tensor& targets,
                           const CrossEntropyOptions& options) {
  require_indices(kCrossEntropy, "targets", targets, logits);
  const int64_t rows = count_rows(kCrossEntropy, logits);
  const Shape leading{logits.shape().begin(), logits.shape().end() - 1};
  require(targets.shape() == leading, kCrossEntropy.name, "targets has shape ", targets.shape(),
          ", but logits of shape ", logits.shape(), " need ", leading);

  const Context& context = logits.context();
  const auto problem = [=] {
    return kernels::Classification{in(logits), data<int32_t>(targets), rows,
                                   classes,    logits.dim(-1),         options.ignored_target};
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

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  result_type(kCrossEntropy, {logits});
  return classification_loss(logits, logits.rank() > 0 ? logits.dim(-1) : 0, targets, options);
}

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const CrossEntropyOptions& options) {
  const DType dtype = check_linear(x, weight, bias);
  const int64_t classes = weight.dim(0);
  if (classes % kAlignedClasses == 0) {
    return cross_entropy(linear(x, weight, bias), targets, options);
  }
  const int64_t rows = kernels::round_up(classes, kPaddedClasses);
  const Tensor logits = linear(x, padded(weight, rows, dtype), padded(bias, rows, dtype));
  return classification_loss(logits, classes, targets, options);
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
