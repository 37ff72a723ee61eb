#include "src/ops/matmul_recipe.h"

#include "kernels/copy.h"
#include "kernels/cpu/processor.h"
#include "kernels/matrix_vector.h"
#include "kernels/reduce.h"
#include "src/tensor/precision.h"

namespace hs {

using kernels::MatmulShape;

MatmulRecipe::MatmulRecipe(const Context& context, DType dtype)
    : context_(context),
      tf32_(dtype == DType::fp32 && modes_of(context).autocast.precision() == Precision::tf32) {
  if (dtype == DType::bf16) require_supported(context, Precision::bf16);
  ContextState& state = state_of(context);
  if (context.device().is_cuda()) {
    state.log.note("matmul", tf32_ ? "cuBLASLt, tf32" : concatenate("cuBLASLt, ", dtype));
  } else {
    const auto [name, reason] = kernels::cpu::matmul_choice(dtype, tf32_);
    state.log.note("matmul", name, reason);
  }
}

void MatmulRecipe::operator()(const MatmulShape& shape, const Tensor& a, const Tensor& b,
                              kernels::Output c, const Tensor& bias) const {
  const int64_t rows = shape.batches * shape.m;
  if (rows * shape.n == 0) return;
  ContextState& state = state_of(context_);
  const kernels::MatrixVector one_row{{shape, in(a), in(b), in(bias), c, tf32_}};
  if (can_fuse(context_, one_row)) {
    state.log.note("matmul of one row", "a warp for each result");
    state.executor.launch_on_gpu(one_row);
  } else if (shape.k > 0) {
    launch(context_, one_row.product);
  } else if (bias) {
    launch(context_, kernels::Broadcast{in(bias), c, {.length = rows, .inner = shape.n}});
  } else {
    launch(context_, kernels::Fill{c, rows * shape.n, 0});
  }
}

void MatmulRecipe::parameter_gradients(const MatmulShape& forward, const Tensor& a,
                                       const Tensor& dy, kernels::Output db,
                                       kernels::Output dbias) const {
  if (db.data && forward.transpose_b) {
    (*this)(weight_gradient(forward), dy, a, db);
  } else if (db.data) {
    (*this)({forward.batches, forward.k, forward.n, forward.m, true}, a, dy, db);
  }
  if (dbias.data) {
    launch(context_, kernels::Sum{in(dy), dbias, {.length = forward.m, .inner = forward.n}});
  }
}

}  // namespace hs
