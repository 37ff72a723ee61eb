#include "src/ops/multiplier.h"

#include "kernels/copy.h"
#include "kernels/reduce.h"

namespace hs {
namespace {

using kernels::MatmulShape;

bool is_empty(const MatmulShape& s) { return s.batches * s.m * s.n * s.k == 0; }

template <class Args>
bool can_launch(const Context& context, const Args& args) {
  return context.kernels().matmul == KernelChoice::fused && !is_empty(args.product.shape) &&
         runtime_of(context).ask_gpu([&](const auto& gpu) { return can_run(gpu, args); });
}

template <class Args>
void launch_own(const Context& context, const Args& args) {
  Runtime& runtime = runtime_of(context);
  runtime.note("matmul", concatenate("fused, on wgmma, ", args.product.a.dtype));
  runtime.launch_on_gpu(args);
}

}  // namespace

Multiplier::Multiplier(const Context& context, DType dtype)
    : context_(context),
      dtype_(dtype),
      tf32_(dtype == DType::fp32 &&
            runtime_of(context).modes.autocast.precision() == Precision::tf32) {}

template <class Args>
bool Multiplier::launch_if_faster(const Args& args) const {
  const bool faster =
      can_launch(context_, args) &&
      runtime_of(context_).ask_gpu([&](const auto& gpu) { return is_faster(gpu, args); });
  if (faster) launch_own(context_, args);
  return faster;
}

void Multiplier::note_library() const {
  Runtime& runtime = runtime_of(context_);
  if (context_.device().is_cuda()) {
    runtime.note("matmul", tf32_ ? "cuBLASLt, tf32" : concatenate("cuBLASLt, ", dtype_));
  } else if (tf32_) {
    runtime.note("matmul", "Eigen, fp32", "the CPU has no TF32");
  } else {
    runtime.note("matmul", "Eigen, fp32",
                 is_half(dtype_) ? "on the CPU, half values are widened to be multiplied" : "");
  }
}

void Multiplier::operator()(const MatmulShape& shape, const Tensor& a, const Tensor& b,
                            kernels::Output c, const Tensor& bias) const {
  const int64_t rows = shape.batches * shape.m;
  if (rows * shape.n == 0) return;
  if (shape.k > 0) {
    const kernels::Matmul product{shape, in(a), in(b), in(bias), c, tf32_};
    if (launch_if_faster(kernels::FusedMatmul{product})) return;
    note_library();
    launch(context_, product);
  } else if (bias) {
    launch(context_, kernels::Broadcast{in(bias), c, {.length = rows, .inner = shape.n}});
  } else {
    launch(context_, kernels::Fill{c, rows * shape.n, 0});
  }
}

void Multiplier::parameter_gradients(const MatmulShape& forward, const Tensor& a, const Tensor& dy,
                                     kernels::Output db, kernels::Output dbias) const {
  const auto [batches, m, n, k, transpose_a, transpose_b] = forward;
  if (db.data && transpose_b) {
    const MatmulShape shape{batches, n, k, m, true};
    if (launch_if_faster(kernels::WeightGradient{{shape, in(dy), in(a), {}, db}, dbias})) return;
    (*this)(shape, dy, a, db);
  } else if (db.data) {
    (*this)({batches, k, n, m, true}, a, dy, db);
  }
  if (dbias.data) launch(context_, kernels::Sum{in(dy), dbias, {.length = m, .inner = n}});
}

bool Multiplier::can_fuse(const kernels::FusedMatmul& args) const {
  return can_launch(context_, args);
}

void Multiplier::fuse(const kernels::FusedMatmul& args) const { launch_own(context_, args); }

}  // namespace hs
