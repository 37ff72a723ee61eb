// Logits too large to hold are made a chunk of rows at a time. Each chunk becomes its own gradient
// and goes straight back through the layer, so backward has only to scale the results. The
// weight's gradient cannot be scaled row by row, so for Reduction::none backward remakes each
// chunk.
#include <algorithm>

#include "kernels/copy.h"
#include "src/autograd/gradient_loans.h"
#include "src/autograd/tape.h"
#include "src/ops/linear.h"
#include "src/ops/rounded_weight.h"
#include "src/ops/row_losses.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

constexpr const char* kHeadLoss = "linear_cross_entropy";

// Tensor cores need rows of whole 16-byte units, and are at their best with whole tiles.
constexpr int64_t kAlignedClasses = 8;
constexpr int64_t kPaddedClasses = 64;
constexpr int64_t kTileRows = 256;
constexpr int64_t kFp8Copies = 2;  // of the logits' gradient: as it lies, and transposed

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

/// Each chunk adds to the whole of a trained head's fp32 gradient, so longer chunks are faster
/// there, within a budget for the two. A frozen head needs only rows enough to fill the GPU.
int64_t default_logit_bytes(int64_t rows, const Tensor& weight) {
  const int64_t logits = rows * weight.dim(0);
  const int64_t beside_the_activations = std::min(logits / 4, 64 * rows * weight.dim(1));
  if (!will_record({weight}))
    return std::clamp<int64_t>(beside_the_activations, 270'000'000, 1'250'000'000);
  const int64_t beside_the_gradient = 1'600'000'000 - (4 * weight.size());
  return std::clamp<int64_t>(std::min(logits, beside_the_gradient), 600'000'000, 1'250'000'000);
}

/// The rows of each of the fewest chunks of equal size that fit.
int64_t chunk_rows(int64_t rows, int64_t row_bytes, int64_t max_bytes) {
  int64_t most = std::max<int64_t>(1, max_bytes / row_bytes);
  if (rows <= most) return rows;
  const int64_t unit = most >= kTileRows ? kTileRows : 1;
  most -= most % unit;
  return kernels::round_up(kernels::ceil_div(rows, kernels::ceil_div(rows, most)), unit);
}

/// Room for the fp32 gradients that backward will need.
Head allocate_gradients(const Head& head) {
  const auto room = [&](const Tensor& input) {
    return will_record({input}) ? room_until_backward(head.weight, input.shape(), DType::fp32)
                                : Tensor{};
  };
  Head gradients{room(head.x), room(head.weight), room(head.bias)};
  return gradients;
}

/// to = x * factor, which broadcasts.
void write_scaled(const Tensor& x, const Tensor& factor, kernels::Output to) {
  if (!to.data) return;
  const Shape& shape = x.shape();
  launch_elementwise(x.context(), {kernels::functions::Mul{},
                                   shape,
                                   {broadcast_input(x, shape), broadcast_input(factor, shape)},
                                   {to}});
}

Tensor scaled_rows(const Tensor& x, const Tensor& factors) {
  Tensor scaled = uninitialized(x.context(), x.shape(), x.dtype());
  write_scaled(x, factors, out(scaled));
  return scaled;
}

/// The gradient of each row's loss: [rows, 1], or one number for all.
Tensor row_gradients(const Backward& node, const Tensor& row_weight) {
  return row_weight ? mul(node.gradient(), row_weight) : reshape(node.gradient(), {-1, 1});
}

enum HeadInput : uint8_t { kHeadX, kHeadWeight, kHeadBias };

/// The rows' factors go onto x and its gradient, which are far smaller than the logits.
Tensor fused_loss(const RowLosses& rows) {
  const Head& head = rows.head();
  const Matrix x = Matrix::of(head.x);
  const Matrix weight = Matrix::of(head.weight);
  const Tensor dlogits =
      will_record({head.x, head.weight})
          ? room_until_backward(head.weight, {rows.rows(), rows.width()}, head.x.dtype())
          : Tensor{};
  rows.find(Product::of(x, weight, {}), 0, dlogits);
  const TotalLoss total = rows.total();
  return record(
      kHeadLoss, {head.x, head.weight}, total.loss,
      [x, weight, dlogits, row_factors = rows.factors(),
       row_weight = total.row_weight](const Backward& node) {
        const Tensor factors = mul(row_factors, row_gradients(node, row_weight));
        const Matrix dy = Matrix::of(dlogits);
        const Shape shape{x.plain.rows, x.plain.depth};
        if (node.needs(kHeadWeight)) {
          const Matrix scaled = Matrix::of(scaled_rows(view_of(x.source, shape), factors));
          const SideStream side = side_stream_if_leaves(node, {kHeadWeight});
          Product{dy.transposed, scaled.transposed}.run(gradient_target(node, kHeadWeight));
        }
        if (!node.needs(kHeadX)) return;
        const Tensor dx = uninitialized(dlogits.context(), shape, DType::fp32);
        Product{dy.plain, weight.transposed}.run(out(dx));
        write_scaled(dx, factors, gradient_target(node, kHeadX));
      });
}

/// Where a chunk's gradients go, in fp32. Each may be absent.
struct ChunkGradients {
  kernels::Output x;
  kernels::Output weight;
  kernels::Output bias;
};

/// For the rows `inputs`, from `first` on. The softmax must be complete before it is rounded to
/// FP8, so that takes a pass. It applies the rows' factors too, after which no value is above 1.
void add_gradients(const RowLosses& rows, const Tensor& inputs, const Matrix& weight, int64_t first,
                   const Tensor& dlogits, const ChunkGradients& to) {
  const Recipe& recipe = rows.recipe();
  const Forms wanted{to.x.data != nullptr, to.weight.data != nullptr};
  Matrix x = Matrix::of(inputs, recipe.values, {true, wanted.transposed});
  rows.find(Product::of(x, weight, rows.head().bias), first, dlogits);

  const Tensor factors = rows.factors(first, inputs.dim(0));
  const std::vector scale{(factors ? 1 : kGradientScale) / largest_of(kernels::Fp8Format::e5m2)};
  const Tensor known =
      recipe.is_fp8() ? constant(rows.context(), {}, scale, DType::fp32) : Tensor{};
  const Matrix dy = Matrix::of(dlogits, recipe.gradients, wanted, known, factors);
  if (to.x.data) Product{dy.plain, weight.transposed}.run(to.x);
  if (to.weight.data && factors && !recipe.is_fp8()) x = Matrix::of(scaled_rows(inputs, factors));
  if (to.weight.data) Product{dy.transposed, x.transposed}.run(to.weight);
  if (to.bias.data) sum_columns(dlogits, to.bias);
}

Tensor loss_in_chunks(const RowLosses& rows, int64_t chunk_size) {
  const Head& head = rows.head();
  const int64_t features = head.weight.dim(1);
  const Head gradients = allocate_gradients(head);
  const Tensor dlogits =
      room_until_backward(head.weight, {chunk_size, rows.width()}, head.x.dtype());
  const auto kept = rows.recipe().is_fp8() ? kept_in_fp8(head.weight) : std::nullopt;
  const Matrix weight =
      kept ? *kept : Matrix::of(head.weight, rows.recipe().values, {true, will_record({head.x})});

  for (int64_t first = 0; first < rows.rows(); first += chunk_size) {
    const int64_t count = std::min(chunk_size, rows.rows() - first);
    const auto added_to = [&](const Tensor& sum) {
      return kernels::Output{data<float>(sum), DType::fp32, first > 0};
    };
    const ChunkGradients to{gradients.x ? advance(out(gradients.x), first * features) : out({}),
                            added_to(gradients.weight), added_to(gradients.bias)};
    add_gradients(rows, view_of(head.x, {count, features}, first * features), weight, first,
                  view_of(dlogits, {count, rows.width()}), to);
  }
  const float unscale = rows.factors() ? 1 : 1 / kGradientScale;
  const Tensor factors = rows.recipe().is_fp8() ? Tensor{} : rows.factors();
  const TotalLoss total = rows.total();
  return record(
      kHeadLoss, {head.x, head.weight, head.bias}, total.loss,
      [gradients, factors, unscale, features, row_weight = total.row_weight](const Backward& node) {
        Tensor factor = row_gradients(node, row_weight);
        if (unscale != 1) factor = scale(factor, unscale);
        if (gradients.x) {
          write_scaled(reshape(gradients.x, {-1, features}),
                       factors ? mul(factors, factor) : factor, gradient_target(node, kHeadX));
        }
        write_scaled(gradients.weight, factor, gradient_target(node, kHeadWeight));
        write_scaled(gradients.bias, factor, gradient_target(node, kHeadBias));
      });
}

/// For logits that may be held whole until backward.
Tensor whole_loss(const RowLosses& rows) {
  if (rows.factors() && !rows.recipe().is_fp8()) return fused_loss(rows);
  const auto& [x, weight, bias] = rows.head();
  return rows.loss_of(LinearOp{x, {weight, bias}, rows.recipe()}(x));
}

/// Each row's loss, with no chunk's logits kept: backward makes them again.
Tensor recomputed_losses(const Head& head, int64_t classes, const Tensor& targets,
                         const CrossEntropyOptions& options, int64_t chunk_size, Recipe recipe) {
  std::vector<int64_t> sizes(kernels::ceil_div(targets.size(), chunk_size), chunk_size);
  sizes.back() = (targets.size() - 1) % chunk_size + 1;
  std::vector<Tensor> losses;
  for (const Tensor& x : split(reshape(head.x, {targets.size(), -1}), sizes, 0)) {
    const Tensor own_targets = view_of(targets, {x.dim(0)}, std::ssize(losses) * chunk_size);
    losses.push_back(recompute(x.context(), [=] {
      const RowLosses rows{{x, head.weight, head.bias}, recipe, classes, own_targets, options};
      return std::vector{whole_loss(rows)};
    })[0]);
  }
  return reshape(concat(losses, 0), targets.shape());
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Weight& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options) {
  if (weight.adapters.empty()) {
    return linear_cross_entropy(x, weight.values, weight.bias, targets, options);
  }
  // The adapters join the one product as further columns, so the logits are still never held whole.
  const DType dtype = check_linear(x, weight);
  const LowRankFactors update = low_rank_factors(x, weight.values, weight.adapters);
  // Only a gradient needs fp32, and a head is large.
  const Tensor joined =
      will_record({weight.values, update.weight})
          ? concat({weight.values, update.weight}, 1)
          : concat_as(dtype, {autocast_to(weight.values, dtype), update.weight}, 1);
  return linear_cross_entropy(concat({x, update.inputs}, -1), joined, weight.bias, targets,
                              options);
}

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const LinearCrossEntropyOptions& options) {
  const DType dtype = check_linear(x, {weight, bias});
  const int64_t rows = check_targets(x, targets);
  const int64_t classes = weight.dim(0);
  const int64_t max_bytes = options.max_logit_bytes.value_or(default_logit_bytes(rows, weight));
  require(classes > 0 && max_bytes > 0, kHeadLoss,
          "there must be a class, and max_logit_bytes must be positive");
  const int64_t alignment = trains_in_fp8(x.context()) ? kernels::kFp8Alignment : kAlignedClasses;
  const int64_t width =
      classes % alignment == 0 ? classes : kernels::round_up(classes, kPaddedClasses);
  const Head head{autocast_to(x, dtype), padded(weight, width, dtype), padded(bias, width, dtype)};
  const CrossEntropyOptions loss{options.ignored_target, options.reduction};

  const Recipe recipe = head_recipe(head.x, head.weight);
  const bool in_fp8 = recipe.is_fp8();
  const int64_t bytes_of_logit = size_of(dtype) + (in_fp8 ? kFp8Copies : 0);
  const int64_t chunk = chunk_rows(rows, width * bytes_of_logit, max_bytes);
  const RowLosses row_losses{head, recipe, classes, targets, loss};
  ImplementationLog& log = state_of(x.context()).log;
  const bool is_reference = x.context().kernels().matmul == KernelChoice::reference;
  if (loss.reduction == Reduction::none && will_record({head.weight, head.bias}) && !is_reference) {
    log.note(kHeadLoss, chunk < rows ? "in chunks of rows, made again in backward" : "whole");
    return chunk < rows ? recomputed_losses(head, classes, targets, loss, chunk, recipe)
                        : whole_loss(row_losses);
  }
  if (in_fp8) {
    log.note(kHeadLoss, row_losses.factors() ? "inside the FP8 matmul" : "after the FP8 matmul");
    return loss_in_chunks(row_losses, chunk);
  }
  if (row_losses.factors()) {
    const bool is_whole = chunk == rows || !will_record({head.x, head.weight});
    log.note(kHeadLoss, is_whole ? "inside the matmul" : "inside the matmul, in chunks of rows");
    return is_whole ? fused_loss(row_losses) : loss_in_chunks(row_losses, chunk);
  }
  if (chunk == rows || is_reference) return whole_loss(row_losses);
  log.note(kHeadLoss, "in chunks of rows");
  return loss_in_chunks(row_losses, chunk);
}

}  // namespace hs
