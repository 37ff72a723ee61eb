#include "src/ops/row_losses.h"

namespace hs {
namespace {

// Smaller logits stay in the cache, where a pass over them costs less than the fused loss's
// launches.
constexpr int64_t kLeastFusedBytes = 24 << 20;

}  // namespace

RowLosses::RowLosses(Head head, Recipe recipe, int64_t classes, Tensor targets,
                     const CrossEntropyOptions& options)
    : head_(std::move(head)),
      recipe_(recipe),
      classes_(classes),
      targets_(std::move(targets)),
      options_(options),
      losses_(uninitialized(context(), {rows()}, DType::fp32)) {
  const int64_t logit_bytes = rows() * width() * size_of(head_.x.dtype());
  if (logit_bytes < kLeastFusedBytes) return;
  const Product whole = Product::of(Matrix::of(head_.x), Matrix::of(head_.weight), head_.bias);
  kernel_ = choose_matmul_kernel(context(), fused(whole.into({}), 0)).kernel;
  if (kernel_) factors_ = uninitialized(context(), {rows(), 1}, DType::fp32);
}

Tensor RowLosses::factors(int64_t first, int64_t count) const {
  return factors_ ? view_of(factors_, {count, 1}, first) : Tensor{};
}

void RowLosses::find(const Product& chunk, int64_t first, const Tensor& dlogits) const {
  if (kernel_) return launch(context(), kernel_->launcher, fused(chunk.into(out(dlogits)), first));
  chunk.run(out(dlogits));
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
