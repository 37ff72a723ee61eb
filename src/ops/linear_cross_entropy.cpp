// Logits too large to hold are made a chunk of rows at a time. Each chunk becomes its own gradient
// and goes straight back through the layer, so backward has only to scale the results.
#include <algorithm>
#include <array>

#include "kernels/copy.h"
#include "kernels/fused_matmul.h"
#include "src/autograd/tape.h"
#include "src/ops/cross_entropy.h"
#include "src/ops/product.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

constexpr const char* kName = "linear_cross_entropy";

// Tensor cores need rows of whole 16-byte units, and are at their best with whole tiles.
constexpr int64_t kAlignedClasses = 8;
constexpr int64_t kPaddedClasses = 64;
constexpr int64_t kTileRows = 256;
// Smaller logits stay in the cache, where a pass over them costs less than the fused loss's
// launches.
constexpr int64_t kLeastFusedBytes = 24 << 20;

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

/// Finds the losses of a head's rows, and the gradients of their logits, a chunk at a time.
class RowLosses {
 public:
  RowLosses(Head head, int64_t classes, Tensor targets, const CrossEntropyOptions& options)
      : head_(std::move(head)),
        classes_(classes),
        targets_(std::move(targets)),
        options_(options),
        losses_(uninitialized(context(), {rows()}, DType::fp32)) {
    const int64_t logit_bytes = rows() * width() * size_of(head_.x.dtype());
    if (logit_bytes >= kLeastFusedBytes && can_fuse(context(), fused(product(0, rows()), {}, 0))) {
      factors_ = uninitialized(context(), {rows(), 1}, DType::fp32);
    }
  }

  const Context& context() const { return head_.x.context(); }
  const Head& head() const { return head_; }
  int64_t rows() const { return targets_.size(); }
  int64_t width() const { return head_.weight.dim(0); }
  TotalLoss total() const { return total_loss(losses_, targets_, options_); }

  /// [rows, 1]: what each row of `find`'s gradients is yet to be multiplied by. It is there if
  /// the loss runs inside the matmul. Otherwise they are all kGradientScale too large.
  const Tensor& factors() const { return factors_; }

  Product product(int64_t first, int64_t count) const {
    const int64_t features = head_.weight.dim(1);
    return {view_of(head_.x, {count, features}, first * features), head_.weight, head_.bias};
  }

  /// For the `product` of the rows from `first` on. The fused loss needs no room for `dlogits` if
  /// they are not wanted.
  void find(const Product& chunk, int64_t first, const Tensor& dlogits) const {
    if (factors_) {
      kernels::LinearLoss args = fused(chunk, dlogits, first);
      args.row_factors = data<float>(factors_) + first;
      state_of(context()).executor.launch_on_gpu(args);
      return;
    }
    chunk.recipe(chunk.shape(), chunk.a, chunk.b, out(dlogits), chunk.bias);
    const kernels::Classification problem{in(dlogits),     data<int32_t>(targets_) + first,
                                          chunk.shape().m, classes_,
                                          width(),         options_.ignored_target};
    launch(context(), kernels::CrossEntropyInPlace{problem, kGradientScale,
                                                   data<float>(losses_) + first, bad_target()});
  }

 private:
  kernels::BadIndex* bad_target() const {
    return state_of(context()).errors.word(DeviceCheck::target);
  }

  kernels::LinearLoss fused(const Product& chunk, const Tensor& dlogits, int64_t first) const {
    return {chunk.into(dlogits),
            data<int32_t>(targets_) + first,
            classes_,
            options_.ignored_target,
            data<float>(losses_) + first,
            nullptr,
            bad_target()};
  }

  Head head_;
  int64_t classes_;
  Tensor targets_;
  CrossEntropyOptions options_;
  Tensor losses_;
  Tensor factors_;
};

enum Input : uint8_t { kX, kWeight, kBias };

/// The rows' factors go onto x and its gradient, which are far smaller than the logits.
Tensor fused_loss(const RowLosses& rows) {
  const Head& head = rows.head();
  const Product product = rows.product(0, rows.rows());
  const Tensor dlogits = will_record({head.x, head.weight}) ? product.room_for_result() : Tensor{};
  rows.find(product, 0, dlogits);
  const TotalLoss total = rows.total();
  return record(kName, {head.x, head.weight}, total.loss,
                [product, dlogits, row_factors = rows.factors(),
                 row_weight = total.row_weight](const Backward& node) {
                  const Tensor factors = mul(row_factors, mul(node.gradient(), row_weight));
                  if (node.needs(kWeight)) {
                    const Tensor x = scaled_rows(product.a, factors);
                    const SideStream side = side_stream_if_leaves(node, {kWeight});
                    product.recipe.parameter_gradients(product.shape(), x, dlogits,
                                                       gradient_target(node, kWeight), {});
                  }
                  if (!node.needs(kX)) return;
                  const Tensor dx =
                      uninitialized(dlogits.context(), product.a.shape(), DType::fp32);
                  product.recipe(input_gradient(product.shape()), dlogits, product.b, out(dx));
                  write_scaled(dx, factors, gradient_target(node, kX));
                });
}

Tensor loss_in_chunks(const RowLosses& rows, int64_t chunk_size) {
  const Head& head = rows.head();
  const Tensor& factors = rows.factors();
  const int64_t features = head.weight.dim(1);
  const Head gradients = room_for_gradients(head);
  const Tensor dlogits = uninitialized(rows.context(), {chunk_size, rows.width()}, head.x.dtype());

  for (int64_t first = 0; first < rows.rows(); first += chunk_size) {
    const Product chunk = rows.product(first, std::min(chunk_size, rows.rows() - first));
    const kernels::MatmulShape s = chunk.shape();
    rows.find(chunk, first, dlogits);
    if (gradients.x) {
      chunk.recipe(input_gradient(s), dlogits, head.weight,
                   advance(out(gradients.x), first * features));
    }
    const auto added_to = [&](const Tensor& sum) {
      return kernels::Output{data<float>(sum), DType::fp32, first > 0};
    };
    const Tensor x = factors && gradients.weight
                         ? scaled_rows(chunk.a, view_of(factors, {s.m, 1}, first))
                         : chunk.a;
    chunk.recipe.parameter_gradients(s, x, dlogits, added_to(gradients.weight),
                                     added_to(gradients.bias));
  }
  const TotalLoss total = rows.total();
  return record(
      kName, {head.x, head.weight, head.bias}, total.loss,
      [gradients, factors, features, row_weight = total.row_weight](const Backward& node) {
        Tensor factor = mul(node.gradient(), row_weight);
        if (!factors) factor = scale(factor, 1 / kGradientScale);
        if (gradients.x) {
          write_scaled(reshape(gradients.x, {-1, features}),
                       factors ? mul(factors, factor) : factor, gradient_target(node, kX));
        }
        write_scaled(gradients.weight, factor, gradient_target(node, kWeight));
        write_scaled(gradients.bias, factor, gradient_target(node, kBias));
      });
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const LinearCrossEntropyOptions& options) {
  const DType dtype = check_linear(x, weight, bias);
  const int64_t rows = check_targets(x, targets);
  const int64_t classes = weight.dim(0);
  require(classes > 0 && options.max_logit_bytes > 0, kName,
          "there must be a class, and max_logit_bytes must be positive");
  const int64_t width =
      classes % kAlignedClasses == 0 ? classes : kernels::round_up(classes, kPaddedClasses);
  const Head head{autocast_to(x, dtype), padded(weight, width, dtype), padded(bias, width, dtype)};
  const CrossEntropyOptions loss{options.ignored_target, options.reduction};

  const int64_t chunk = chunk_rows(rows, width * size_of(dtype), options.max_logit_bytes);
  const RowLosses row_losses{head, classes, targets, loss};
  ImplementationLog& log = state_of(x.context()).log;
  if (row_losses.factors()) {
    const bool is_whole = chunk == rows || !will_record({head.x, head.weight});
    log.note(kName, is_whole ? "inside the matmul" : "inside the matmul, in chunks of rows");
    return is_whole ? fused_loss(row_losses) : loss_in_chunks(row_losses, chunk);
  }
  if (chunk == rows || x.context().kernels().matmul == KernelChoice::reference) {
    return classification_loss(linear(head.x, head.weight, head.bias), classes, targets, loss);
  }
  log.note(kName, "in chunks of rows");
  return loss_in_chunks(row_losses, chunk);
}

}  // namespace hs
