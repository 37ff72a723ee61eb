#include <algorithm>

#include "src/ops/product.h"

namespace hs {

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const DType dtype = result_type(kMatmul, {a, b});
  const bool transpose_b = options.transpose_b;
  require(a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(transpose_b ? -1 : -2), kMatmul.name,
          "cannot multiply ", a.shape(), " by ", transpose_b ? "the transpose of " : "", b.shape());
  require(b.rank() == 2 || std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin(),
                                      b.shape().end() - 2),
          kMatmul.name, "the leading sizes of ", a.shape(), " and ", b.shape(), " differ");
  const int64_t batches = count_elements({b.shape().begin(), b.shape().end() - 2});
  const Rounding rounding = plain_recipe(a.context(), dtype).values;
  Factor left{autocast_to(a, dtype), b.rank() > 2 ? a.dim(-2) : leading_size(a), a.dim(-1),
              rounding};
  Factor right{autocast_to(b, dtype), b.dim(transpose_b ? -2 : -1), a.dim(-1), rounding,
               !transpose_b};
  const auto multiply = [batches](const Factor& first, const Factor& second, kernels::Output to) {
    Product{.a = first, .b = second, .batches = batches}.run(to);
  };
  const Tensor y = uninitialized(a.context(), with_width(a, right.rows), dtype);
  multiply(left, right, out(y));

  const std::vector inputs{left.values, right.values};
  // Each factor is kept only if the other one needs a gradient.
  if (!b.requires_grad()) left.values = {};
  if (!a.requires_grad()) right.values = {};
  return record(kMatmul.name, inputs, y, [=](const Backward& node) {
    const Factor dy{node.gradient(), left.rows, right.rows, rounding};
    if (node.needs(1)) {
      const SideStream side = side_stream_if_leaves(node, {1});
      transpose_b ? multiply(dy.transposed(), left.transposed(), gradient_target(node, 1))
                  : multiply(left.transposed(), dy.transposed(), gradient_target(node, 1));
    }
    if (node.needs(0)) multiply(dy, right.transposed(), gradient_target(node, 0));
  });
}

}  // namespace hs
