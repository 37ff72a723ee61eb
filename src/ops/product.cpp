#include "src/ops/product.h"

#include "kernels/copy.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

kernels::Fp8Format format_of(Rounding rounding) {
  return rounding == Rounding::e5m2 ? kernels::Fp8Format::e5m2 : kernels::Fp8Format::e4m3;
}

void launch_matmul(const Context& context, const kernels::Matmul& product) {
  const kernels::MatmulShape& s = product.shape;
  const int64_t rows = s.batches * s.m;
  if (rows * s.n == 0) return;
  if (is_half(product.c.dtype) && product.c.dtype != product.a.dtype) {
    // A half gradient of a parameter that an op read in another type, which cuBLASLt cannot write.
    const Tensor wide = uninitialized(context, {rows, s.n}, DType::fp32);
    kernels::Matmul widened = product;
    widened.c = out(wide);
    launch_matmul(context, widened);
    launch(context, kernels::Convert{in(wide), product.c, wide.size()});
  } else if (const auto* kernel = choose_matmul_kernel(context, product).kernel) {
    state_of(context).log.note("matmul of few rows", kernel->name);
    launch(context, kernel->launcher, product);
  } else if (s.k > 0) {
    launch(context, product);
  } else {  // the bias alone, or zeros
    launch_elementwise(
        context, {kernels::functions::Copy{}, {rows, s.n}, {{product.bias, {0, 1}}}, {product.c}});
  }
}

}  // namespace

Matrix Matrix::of(const Tensor& x, Rounding rounding, Forms forms, const Tensor& known_scale,
                  const Tensor& row_factors) {
  const Factor rows{x, leading_size(x), x.dim(-1), rounding};
  if (!is_fp8(rounding)) return {x, rows, rows.transposed()};
  if (!forms.plain && !forms.transposed && !forms.column_sums) return {x};
  Matrix matrix = allocate(x.context(), rows.rows, rows.depth, rounding, forms, known_scale);
  matrix.source = aligned(x);
  launch(x.context(), kernels::CastToFp8{in(matrix.source), matrix.output(),
                                         static_cast<bool>(known_scale), data<float>(row_factors)});
  return matrix;
}

Matrix Matrix::allocate(const Context& context, int64_t rows, int64_t columns, Rounding rounding,
                        Forms forms, const Tensor& known_scale) {
  const Tensor scale = known_scale ? known_scale : uninitialized(context, {}, DType::fp32);
  const auto form = [&](bool is_wanted, int64_t height, int64_t depth) {
    const Tensor values =
        is_wanted ? uninitialized(context, {height, depth / 2}, DType::bf16) : Tensor{};
    return Factor{values, height, depth, rounding, false, scale};
  };
  const int64_t parts = kernels::ceil_div(rows, kernels::kRowsOfAColumnSum);
  return {{},
          form(forms.plain, rows, columns),
          form(forms.transposed, columns, kernels::round_up(rows, kernels::kFp8Alignment)),
          forms.column_sums ? uninitialized(context, {parts, columns}, DType::fp32) : Tensor{}};
}

kernels::Fp8Output Matrix::output() const {
  return {format_of(plain.rounding),
          static_cast<int>(plain.rows),
          static_cast<int>(plain.depth),
          static_cast<float*>(address_of(plain.scale)),
          static_cast<uint8_t*>(address_of(plain.values)),
          static_cast<uint8_t*>(address_of(transposed.values)),
          static_cast<float*>(address_of(column_sums))};
}

Product Product::of(const Matrix& x, const Matrix& weight, const Tensor& bias) {
  // FP8 has no kernel for a bias at just any address.
  return {x.plain, weight.plain, bias && is_fp8(x.plain.rounding) ? aligned(bias) : bias};
}

kernels::AdaptedMatmul Product::into(kernels::Output c) const {
  return {{.shape = {batches, a.rows, b.rows, a.depth, a.is_mn_major, !b.is_mn_major},
           .a = in(a.values),
           .b = in(b.values),
           .bias = in(bias),
           .c = c,
           .tf32 = a.rounding == Rounding::tf32,
           .scales = {format_of(a.rounding), data<float>(a.scale), data<float>(b.scale)}},
          {in(thin_a.values), in(thin_b.values), thin_a.depth}};
}

void Product::run(kernels::Output c) const {
  const Context& context = a.values.context();
  if (thin_a.values) {
    const kernels::AdaptedLinear whole{into(c), pass};
    if (const auto* kernel = choose_matmul_kernel(context, whole).kernel) {
      return launch(context, kernel->launcher, whole);
    }
    // It goes first, since a small update would not change a result that is already rounded.
    launch_matmul(context, Product{thin_a, thin_b}.into(c));
    c.accumulate = true;
  }
  launch_matmul(context, into(c));
}

void sum_columns(const Tensor& x, kernels::Output sums) {
  launch(x.context(), kernels::Sum{in(x), sums, {.length = leading_size(x), .inner = x.dim(-1)}});
}

}  // namespace hs
