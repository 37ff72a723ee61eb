// Adapters are never added to the weight: in a half type or FP8, the sum would round most of a
// light fine-tune away. Their thin products join the layer's sums in fp32 instead.
#include "src/ops/adapters.h"

#include <algorithm>
#include <numeric>

#include "kernels/copy.h"
#include "src/tensor/copy_blocks.h"

namespace hs {

void check_adapters(const Tensor& x, const Tensor& weight,
                    const std::vector<LoraAdapter>& adapters) {
  for (const auto& [a, b, first_row, scale, dropout] : adapters) {
    result_type(kLinear, {x, a, b});
    require(a.rank() == 2 && b.rank() == 2 && a.dim(0) > 0 && a.dim(1) == weight.dim(1) &&
                b.dim(1) == a.dim(0),
            kLinear.name, "an adapter has the shapes ", a.shape(), " and ", b.shape(),
            ", but needs [rank, ", weight.dim(1), "] and [rows, rank]");
    require(first_row >= 0 && first_row + b.dim(0) <= weight.dim(0), kLinear.name,
            "an adapter has ", b.dim(0), " rows from row ", first_row, ", but the weight has ",
            weight.dim(0));
  }
}

StackedAdapters::StackedAdapters(const Weight& weight, const Tensor& x)
    : rounding_(plain_recipe(x.context(), x.dtype()).values), x_(x) {
  constexpr int64_t kAlignedRank = 8;  // tensor cores need rows of whole 16-byte units
  const Context& context = x.context();
  const int64_t width = x.dim(-1);
  int64_t ranks = 0;
  for (const LoraAdapter& adapter : weight.adapters) ranks += adapter.a.dim(0);
  const int64_t rank = kernels::round_up(ranks, kAlignedRank);
  const LoraAdapter& first = weight.adapters[0];
  if (weight.adapters.size() == 1 && first.b.shape() == Shape{weight.values.dim(0), rank} &&
      first.scale == 1) {
    a_ = aligned(first.a);
    b_ = aligned(first.b);
    blocks_ = {{a_.shape(), 0, width, 1}, {b_.shape(), 0, rank, 1}};
    return;
  }
  a_ = uninitialized(context, {rank, width}, x.dtype());
  b_ = uninitialized(context, {weight.values.dim(0), rank}, x.dtype());
  const int64_t outputs = b_.dim(0);

  std::vector<kernels::BlockCopy> copies;
  const auto place = [&](const Tensor& from, const Tensor& to, int64_t offset, float scale) {
    blocks_.push_back({from.shape(), offset, to.dim(1), scale});
    copies.push_back({in(from), from.dim(1), advance(out(to), offset), to.dim(1), from.dim(0),
                      from.dim(1), scale});
  };
  const auto clear = [&](const Tensor& to, int64_t offset, int64_t rows, int64_t columns) {
    copies.push_back({{}, 0, advance(out(to), offset), to.dim(1), rows, columns});
  };
  int64_t first_rank = 0;
  for (const auto& [a, b, first_row, scale, dropout] : weight.adapters) {
    const int64_t end_row = first_row + b.dim(0);
    place(a, a_, first_rank * width, 1);
    place(b, b_, (first_row * rank) + first_rank, scale);
    clear(b_, first_rank, first_row, b.dim(1));
    clear(b_, (end_row * rank) + first_rank, outputs - end_row, b.dim(1));
    first_rank += b.dim(1);
  }
  clear(a_, ranks * width, rank - ranks, width);
  clear(b_, ranks, outputs, rank - ranks);
  copy_blocks(context, copies);
}

Factor StackedAdapters::multiply(const Factor& a, const Factor& b) const {
  const Tensor c = uninitialized(x_.context(), {a.rows, b.rows}, x_.dtype());
  Product{a, b}.run(out(c));
  return matrix_of(c).plain;
}

void StackedAdapters::extend_forward(Product& y) {
  y.thin_a = thin_ = multiply(matrix_of(x_).plain, matrix_of(a_).plain);
  y.thin_b = matrix_of(b_).plain;
}

void StackedAdapters::extend_backward(Product& dx, const Tensor& dy) const {
  dx.thin_a = multiply(matrix_of(dy).plain, matrix_of(b_).transposed);
  dx.thin_b = matrix_of(a_).transposed;
}

void StackedAdapters::backward(const Backward& node, size_t first, const Tensor& dy,
                               const Factor& dthin) const {
  std::vector<size_t> inputs(blocks_.size());
  std::iota(inputs.begin(), inputs.end(), first);
  if (std::ranges::none_of(inputs, [&](size_t input) { return node.needs(input); })) return;
  const auto stacked = [&](const Factor& a, const Factor& b) {
    Tensor sums = uninitialized(dy.context(), {a.rows, b.rows}, DType::fp32);
    const Product product{a, b};
    if (!queue_stacked_gradients(node, inputs, product.into(out(sums)),
                                 {a.values, b.values, sums})) {
      const SideStream side = side_stream_if_leaves(node, inputs);
      product.run(out(sums));
    }
    return sums;
  };
  const Matrix gradient = matrix_of(dy);
  const Factor thin = dthin.values ? dthin : multiply(gradient.plain, matrix_of(b_).transposed);
  const Tensor db = stacked(gradient.transposed, thin_.transposed());
  const Tensor da = stacked(thin.transposed(), matrix_of(x_).transposed);

  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (!node.needs(inputs[i])) continue;
    const auto& [shape, offset, row_stride, scale] = blocks_[i];
    const Tensor& from = i % 2 == 0 ? da : db;
    add_block(node, inputs[i],
              {advance(in(from), offset), row_stride, {}, shape[1], shape[0], shape[1], scale},
              from);
  }
}

std::vector<LoraAdapter> FixedAdapters::for_input(const Weight& weight, const Tensor& x) {
  const auto converted = [&] {
    Weight result = weight;
    for (LoraAdapter& adapter : result.adapters) {
      adapter.a = autocast_to(adapter.a, x.dtype());
      adapter.b = autocast_to(adapter.b, x.dtype());
    }
    return result;
  };
  FixedAdapters* fixed = AutogradState::of(x.context()).fixed_adapters;
  if (!fixed || modes_of(x.context()).record_gradients) return converted().adapters;
  LoraAdapter& stacked = fixed->stacked_[&TensorParts::view(weight.adapters[0].a)];
  if (!stacked.a || stacked.a.dtype() != x.dtype())
    stacked = StackedAdapters{converted(), x}.as_one();
  return {stacked};
}

LowRankFactors low_rank_factors(const Tensor& x, const Tensor& weight,
                                const std::vector<LoraAdapter>& adapters) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> columns;
  for (const LoraAdapter& adapter : adapters) {
    const auto zeros = [&](int64_t rows) {
      Tensor block = uninitialized(x.context(), {rows, adapter.b.dim(1)}, adapter.b.dtype());
      launch(x.context(), kernels::Fill{out(block), block.size(), 0});
      return block;
    };
    const int64_t rows_after = weight.dim(0) - adapter.first_row - adapter.b.dim(0);
    inputs.push_back(scale(linear(dropout(x, adapter.dropout), adapter.a), adapter.scale));
    columns.push_back(concat({zeros(adapter.first_row), adapter.b, zeros(rows_after)}));
  }
  LowRankFactors factors{concat(inputs, -1), concat(columns, 1)};
  return factors;
}

}  // namespace hs
