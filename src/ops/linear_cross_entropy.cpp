// Logits too large to hold are made a chunk of rows at a time. Each chunk becomes its own gradient
// and goes straight back through the layer, so backward has only to scale the results.
#include <algorithm>
#include <array>

#include "kernels/copy.h"
#include "src/autograd/tape.h"
#include "src/ops/cross_entropy.h"
#include "src/ops/matmul_recipe.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

// Tensor cores need rows of whole 16-byte units, and are at their best with whole tiles.
constexpr int64_t kAlignedClasses = 8;
constexpr int64_t kPaddedClasses = 64;
constexpr int64_t kTileRows = 128;

// Stands in for the loss scale, which forward does not know: it puts softmax - one_hot, which is at
// most 1, at the top of fp16's range.
constexpr float kGradientScale = 0x1p15F;

/// `x` in `dtype`, with zeros after it up to `rows` rows. Absent if `x` is.
Tensor padded(const Tensor& x, int64_t rows, DType dtype) {
  if (!x || x.dim(0) == rows) return autocast_to(x, dtype);
  Shape shape = x.shape();
  shape[0] = rows;
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  copy_elements(autocast_to(x.detach(), dtype), view_of(y, x.shape()));
  launch(x.context(), kernels::Fill{advance(out(y), x.size()), y.size() - x.size(), 0});

  Tensor result = record("pad", {x}, y, [original = x.shape()](const Backward& node) {
    node.accumulate(0, view_of(node.gradient(), original));
  });
  // As wide as x's own gradient, so that a parameter's is never rounded to a half type.
  if (result.requires_grad()) TensorParts::slot(result)->dtype = TensorParts::slot(x)->dtype;
  return result;
}

/// The rows of each of the fewest chunks of equal size that fit.
int64_t chunk_rows(int64_t rows, int64_t row_bytes, int64_t max_bytes) {
  int64_t most = std::max<int64_t>(1, max_bytes / row_bytes);
  if (rows <= most) return rows;
  const int64_t unit = most >= kTileRows ? kTileRows : 1;
  most -= most % unit;
  return kernels::round_up(kernels::ceil_div(rows, kernels::ceil_div(rows, most)), unit);
}

struct Head {
  Tensor x;
  Tensor weight;
  Tensor bias;
};

/// Room for the fp32 gradients that backward will need.
Head room_for_gradients(const Head& head) {
  const auto room = [](const Tensor& input) {
    return will_record({input}) ? uninitialized(input.context(), input.shape(), DType::fp32)
                                : Tensor{};
  };
  return {room(head.x), room(head.weight), room(head.bias)};
}

void scale_gradients(const Backward& node, const Head& gradients, const Tensor& row_weight) {
  const Tensor factor = scale(mul(node.gradient(), row_weight), 1 / kGradientScale);
  size_t input = 0;
  for (const Tensor& gradient : {gradients.x, gradients.weight, gradients.bias}) {
    const kernels::Output target = gradient_target(node, input++);
    if (!target.data) continue;
    const Shape& shape = gradient.shape();
    launch_elementwise(factor.context(),
                       {kernels::functions::Mul{},
                        shape,
                        {broadcast_input(gradient, shape), broadcast_input(factor, shape)},
                        {target}});
  }
}

Tensor loss_in_chunks(const Head& head, int64_t classes, int64_t chunk, const Tensor& targets,
                      const CrossEntropyOptions& options) {
  const Context& context = head.x.context();
  const int64_t rows = targets.size();
  const int64_t width = head.weight.dim(0);
  const int64_t features = head.weight.dim(1);
  const MatmulRecipe recipe{context, head.x.dtype()};
  const Head gradients = room_for_gradients(head);
  const Tensor logits = uninitialized(context, {chunk, width}, head.x.dtype());
  const Tensor row_losses = uninitialized(context, {rows}, DType::fp32);

  for (int64_t first = 0; first < rows; first += chunk) {
    const kernels::MatmulShape s{1, std::min(chunk, rows - first), width, features, false, true};
    const Tensor x = view_of(head.x, {s.m, features}, first * features);
    recipe(s, x, head.weight, out(logits), head.bias);
    launch(context,
           kernels::CrossEntropyInPlace{{in(logits), data<int32_t>(targets) + first, s.m, classes,
                                         width, options.ignored_target},
                                        kGradientScale,
                                        data<float>(row_losses) + first,
                                        state_of(context).errors.word(DeviceCheck::target)});
    if (gradients.x) {
      recipe(input_gradient(s), logits, head.weight, advance(out(gradients.x), first * features));
    }
    const auto added_to = [&](const Tensor& sum) {
      return kernels::Output{data<float>(sum), DType::fp32, first > 0};
    };
    recipe.parameter_gradients(s, x, logits, added_to(gradients.weight), added_to(gradients.bias));
  }
  const TotalLoss total = total_loss(row_losses, targets, options);
  return record("linear_cross_entropy", {head.x, head.weight, head.bias}, total.loss,
                [gradients, row_weight = total.row_weight](const Backward& node) {
                  scale_gradients(node, gradients, row_weight);
                });
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const LinearCrossEntropyOptions& options) {
  const DType dtype = check_linear(x, weight, bias);
  const int64_t rows = check_targets(x, targets);
  const int64_t classes = weight.dim(0);
  require(classes > 0 && options.max_logit_bytes > 0, "linear_cross_entropy",
          "there must be a class, and max_logit_bytes must be positive");
  const int64_t width =
      classes % kAlignedClasses == 0 ? classes : kernels::round_up(classes, kPaddedClasses);
  const Head head{autocast_to(x, dtype), padded(weight, width, dtype), padded(bias, width, dtype)};
  const CrossEntropyOptions loss{options.ignored_target, options.reduction};

  const int64_t chunk = chunk_rows(rows, width * size_of(dtype), options.max_logit_bytes);
  if (chunk == rows || x.context().kernels().matmul == KernelChoice::reference) {
    return classification_loss(linear(head.x, head.weight, head.bias), classes, targets, loss);
  }
  state_of(x.context()).log.note("linear_cross_entropy", "in chunks of rows");
  return loss_in_chunks(head, classes, chunk, targets, loss);
}

}  // namespace hs
