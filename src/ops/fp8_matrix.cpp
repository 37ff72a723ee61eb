#include "src/ops/fp8_matrix.h"

namespace hs {

kernels::InFp8<kernels::Matmul> Fp8Product::into(kernels::Output c) const {
  const kernels::Matmul product{{.m = a.rows, .n = b.rows, .k = a.depth, .transpose_b = true},
                                {a.values.data(), DType::bf16},
                                {b.values.data(), DType::bf16},
                                in(bias),
                                c};
  return {product, a.format, a.scale.data(), b.scale.data()};
}

Fp8Matrix::Fp8Matrix(const Context& context, int64_t row_count, int64_t column_count,
                     Fp8Format of_format, Fp8Forms forms,
                     const std::optional<DeviceArray<float>>& known_scale)
    : format(of_format),
      rows(row_count),
      columns(column_count),
      scale(known_scale ? *known_scale : DeviceArray<float>{context, 1}) {
  const auto room = [&](int64_t height, int64_t depth) {
    return Fp8Factor{format, height, depth, {context, height * depth}, scale};
  };
  if (forms.plain) plain = room(rows, columns);
  if (forms.transposed) transposed = room(columns, kernels::round_up(rows, kernels::kFp8Alignment));
  if (forms.column_sums) {
    const int64_t parts = kernels::ceil_div(rows, kernels::kRowsOfAColumnSum);
    column_sums = uninitialized(context, {parts, columns}, DType::fp32);
  }
}

Fp8Matrix Fp8Matrix::of(const Tensor& x, Fp8Format format, Fp8Forms forms,
                        const std::optional<DeviceArray<float>>& known_scale,
                        const Tensor& row_factors) {
  const Tensor source = aligned(x);
  Fp8Matrix matrix{x.context(), x.size() / x.dim(-1), x.dim(-1), format, forms, known_scale};
  launch(x.context(), kernels::CastToFp8{in(source), matrix.output(), known_scale.has_value(),
                                         data<float>(row_factors)});
  return matrix;
}

kernels::Fp8Output Fp8Matrix::output() const {
  return {format,
          static_cast<int>(rows),
          static_cast<int>(columns),
          scale.data(),
          plain ? plain->values.data() : nullptr,
          transposed ? transposed->values.data() : nullptr,
          static_cast<float*>(address_of(column_sums))};
}

}  // namespace hs
