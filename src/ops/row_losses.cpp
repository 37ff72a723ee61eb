#include "src/ops/row_losses.h"

namespace hs {
namespace {

// Smaller logits stay in the cache, where a pass over them costs less than the fused loss's
// launches.
constexpr int64_t kLeastFusedBytes = 24 << 20;

}  // namespace

RowLosses::RowLosses(Head head, int64_t classes, Tensor targets, const CrossEntropyOptions& options)
    : head_(std::move(head)),
      classes_(classes),
      targets_(std::move(targets)),
      options_(options),
      losses_(uninitialized(context(), {rows()}, DType::fp32)) {
  const int64_t logit_bytes = rows() * width() * size_of(head_.x.dtype());
  if (logit_bytes >= kLeastFusedBytes &&
      can_fuse(context(), fused(product(0, rows()).into({}), 0))) {
    factors_ = uninitialized(context(), {rows(), 1}, DType::fp32);
  }
}

Tensor RowLosses::factors(int64_t first, int64_t count) const {
  return factors_ ? view_of(factors_, {count, 1}, first) : Tensor{};
}

Product RowLosses::product(int64_t first, int64_t count) const {
  const int64_t features = head_.weight.dim(1);
  return {view_of(head_.x, {count, features}, first * features), head_.weight, head_.bias};
}

void RowLosses::find(const Product& chunk, int64_t first, const Tensor& dlogits) const {
  if (factors_) {
    state_of(context()).executor.launch_on_gpu(fused(chunk.into(dlogits), first));
    return;
  }
  chunk.recipe(chunk.shape(), chunk.a, chunk.b, out(dlogits), chunk.bias);
  differentiate(dlogits, first, chunk.shape().m);
}

void RowLosses::find(const Fp8Product& chunk, int64_t first, const Tensor& dlogits) const {
  if (factors_) {
    state_of(context()).executor.launch_on_gpu(chunk.inside(fused({.c = out(dlogits)}, first)));
    return;
  }
  launch(context(), chunk.into(out(dlogits)));
  differentiate(dlogits, first, chunk.a.rows);
}

kernels::BadIndex* RowLosses::bad_target() const {
  return state_of(context()).errors.word(DeviceCheck::target);
}

kernels::LinearLoss RowLosses::fused(const kernels::Matmul& product, int64_t first) const {
  return {product,
          data<int32_t>(targets_) + first,
          classes_,
          options_.ignored_target,
          data<float>(losses_) + first,
          factors_ ? data<float>(factors_) + first : nullptr,
          bad_target()};
}

void RowLosses::differentiate(const Tensor& logits, int64_t first, int64_t count) const {
  const kernels::Classification problem{in(logits), data<int32_t>(targets_) + first,
                                        count,      classes_,
                                        width(),    options_.ignored_target};
  launch(context(), kernels::CrossEntropyInPlace{problem, kGradientScale,
                                                 data<float>(losses_) + first, bad_target()});
}

}  // namespace hs
