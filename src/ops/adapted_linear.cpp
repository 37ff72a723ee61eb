// A thin product costs a pass over its layer's inputs or outputs, however low the rank. So for many
// rows the adapters are first added to a copy of the weight. The layer then costs what a frozen one
// does, and only the adapters' own gradients read those tensors again, beside the main stream.
#include "src/ops/adapted_linear.h"

#include <algorithm>
#include <numeric>

#include "kernels/copy.h"
#include "src/autograd/tape.h"
#include "src/ops/fp8_choice.h"
#include "src/ops/fp8_linear.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

constexpr const char* kAdaptedLinear = "adapted_linear";
// Tensor cores need rows of whole 16-byte units.
constexpr int64_t kAlignedRank = 8;

void check_adapters(const Tensor& x, const Tensor& weight,
                    const std::vector<LoraAdapter>& adapters) {
  for (const auto& [a, b, first_row, scale, dropout] : adapters) {
    result_type(kLinear, {x, a, b});
    require(a.rank() == 2 && b.rank() == 2 && a.dim(0) > 0 && a.dim(1) == weight.dim(1) &&
                b.dim(1) == a.dim(0),
            kAdaptedLinear, "an adapter has the shapes ", a.shape(), " and ", b.shape(),
            ", but needs [rank, ", weight.dim(1), "] and [rows, rank]");
    require(first_row >= 0 && first_row + b.dim(0) <= weight.dim(0), kAdaptedLinear,
            "an adapter has ", b.dim(0), " rows from row ", first_row, ", but the weight has ",
            weight.dim(0));
  }
}

/// A matrix of `shape` within a wider one.
struct Block {
  Shape shape;
  int64_t offset;
  int64_t row_stride;
};

/// The adapters' a one below the other, and their scaled b side by side with zeros around them.
class StackedAdapters {
 public:
  StackedAdapters(std::vector<LoraAdapter> adapters, const Tensor& weight)
      : adapters_(std::move(adapters)) {
    int64_t ranks = 0;
    for (const LoraAdapter& adapter : adapters_) {
      first_ranks_.push_back(ranks);
      ranks += adapter.a.dim(0);
    }
    const int64_t rank = kernels::round_up(ranks, kAlignedRank);
    a_ = uninitialized(weight.context(), {rank, weight.dim(1)}, weight.dtype());
    b_ = uninitialized(weight.context(), {weight.dim(0), rank}, weight.dtype());
    if (rank > ranks) launch(context(), kernels::Fill{out(a_), a_.size(), 0});
    if (adapters_.size() > 1 || adapters_[0].b.size() < b_.size())
      launch(context(), kernels::Fill{out(b_), b_.size(), 0});
    for (size_t i = 0; i < adapters_.size(); ++i) {
      write(adapters_[i].a, 1, a_, block_of_a(i));
      write(adapters_[i].b, adapters_[i].scale, b_, block_of_b(i));
    }
  }

  /// weight + b a
  Tensor added_to(const Tensor& weight, const MatmulRecipe& recipe) const {
    Tensor sum = copy_of(weight, weight.dtype());
    kernels::Output onto = out(sum);
    onto.accumulate = true;
    recipe({1, b_.dim(0), a_.dim(1), rank()}, b_, a_, onto);
    return sum;
  }

  /// The node's inputs are x, and then each adapter's a and b.
  void backward(const Backward& node, const Tensor& x, const MatmulRecipe& recipe) const {
    const Tensor& dy = node.gradient();
    const int64_t rows = x.size() / x.dim(-1);
    const kernels::MatmulShape down{1, rows, rank(), a_.dim(1), false, true};
    const kernels::MatmulShape up{1, rows, b_.dim(0), rank(), false, true};
    const Tensor thin = uninitialized(context(), {rows, rank()}, x.dtype());
    const Tensor da = uninitialized(context(), a_.shape(), DType::fp32);
    const Tensor db = uninitialized(context(), b_.shape(), DType::fp32);
    recipe(down, x, a_, out(thin));
    recipe.parameter_gradients(up, thin, dy, out(db), {});
    recipe(input_gradient(up), dy, b_, out(thin));
    recipe.parameter_gradients(down, x, thin, out(da), {});
    for (size_t i = 0; i < adapters_.size(); ++i) {
      read(da, block_of_a(i), 1, gradient_target(node, (2 * i) + 1));
      read(db, block_of_b(i), adapters_[i].scale, gradient_target(node, (2 * i) + 2));
    }
  }

 private:
  const Context& context() const { return a_.context(); }
  int64_t rank() const { return a_.dim(0); }

  Block block_of_a(size_t i) const {
    return {adapters_[i].a.shape(), first_ranks_[i] * a_.dim(1), a_.dim(1)};
  }

  Block block_of_b(size_t i) const {
    return {adapters_[i].b.shape(), (adapters_[i].first_row * rank()) + first_ranks_[i], rank()};
  }

  void write(const Tensor& from, float factor, const Tensor& to, const Block& block) const {
    launch_elementwise(context(), {kernels::functions::Mul{},
                                   block.shape,
                                   {broadcast_input(from, block.shape), {.constant = factor}},
                                   {advance(out(to), block.offset), {block.row_stride, 1}}});
  }

  void read(const Tensor& from, const Block& block, float factor, kernels::Output to) const {
    if (!to.data) return;
    const StridedInput values{advance(in(from), block.offset), {block.row_stride, 1}};
    launch_elementwise(
        context(), {kernels::functions::Mul{}, block.shape, {values, {.constant = factor}}, {to}});
  }

  std::vector<LoraAdapter> adapters_;
  std::vector<int64_t> first_ranks_;
  Tensor a_;
  Tensor b_;
};

Tensor through_merged_weight(const Tensor& x, const Tensor& weight, const Tensor& bias,
                             const std::vector<LoraAdapter>& adapters) {
  const MatmulRecipe recipe{x.context(), x.dtype()};
  const kernels::MatmulShape shape{1,   x.size() / x.dim(-1), weight.dim(0), weight.dim(1), false,
                                   true};
  const StackedAdapters stacked{adapters, weight};
  Shape result = x.shape();
  result.back() = shape.n;
  const Tensor y = uninitialized(x.context(), std::move(result), x.dtype());
  const bool in_fp8 = linear_takes_fp8(x, weight);
  if (in_fp8) {
    fp8_forward(x, stacked.added_to(weight, recipe), bias, out(y));
  } else {
    recipe(shape, x, stacked.added_to(weight, recipe), out(y), bias);
  }

  std::vector inputs{x};
  for (const LoraAdapter& adapter : adapters) inputs.insert(inputs.end(), {adapter.a, adapter.b});
  std::vector<size_t> factors(inputs.size() - 1);
  std::iota(factors.begin(), factors.end(), 1);
  // The sum is made again, since keeping it would double the memory that the weights take.
  return record(kAdaptedLinear, inputs, y, [=](const Backward& node) {
    {
      const SideStream side = side_stream_if_leaves(node, factors);
      stacked.backward(node, x, recipe);
    }
    if (!node.needs(0)) return;
    const Tensor merged = stacked.added_to(weight, recipe);
    const kernels::Output dx = gradient_target(node, 0);
    in_fp8 ? fp8_input_gradient(node.gradient(), merged, dx)
           : recipe(input_gradient(shape), node.gradient(), merged, dx);
  });
}

/// Merging reads and writes the weight twice in each pass. Not merging does so once to x or y.
bool merging_pays(const Tensor& x, const Tensor& weight) {
  return weight.size() > 0 &&
         x.size() / x.dim(-1) * (weight.dim(0) + weight.dim(1)) > 4 * weight.size();
}

/// Empty if it can be done.
std::string_view why_not_merged(const Tensor& weight, const Tensor& bias,
                                const std::vector<LoraAdapter>& adapters) {
  const ContextState& state = state_of(weight.context());
  if (state.settings.kernels.matmul == KernelChoice::reference) return state.why_reference;
  if (will_record({weight, bias})) return "the layer is not frozen";
  const bool drops = std::ranges::any_of(adapters, [](const auto& one) { return one.dropout > 0; });
  return drops ? "with dropout, the adapters read other values than the layer does" : "";
}

}  // namespace

LowRankFactors low_rank_factors(const Tensor& x, const Tensor& weight,
                                const std::vector<LoraAdapter>& adapters) {
  check_adapters(x, weight, adapters);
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
  return {concat(inputs, -1), concat(columns, 1)};
}

Tensor ops::adapted_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const std::vector<LoraAdapter>& adapters) {
  const DType dtype = check_linear(x, weight, bias);
  if (adapters.empty()) return linear(x, weight, bias);
  ImplementationLog& log = state_of(x.context()).log;
  const bool pays = merging_pays(x, weight);
  const std::string_view obstacle = pays ? why_not_merged(weight, bias, adapters) : "";
  if (pays && obstacle.empty()) {
    check_adapters(x, weight, adapters);
    log.note(kAdaptedLinear, "through a merged weight");
    std::vector<LoraAdapter> rounded = adapters;
    for (LoraAdapter& adapter : rounded) {
      adapter.a = autocast_to(adapter.a, dtype);
      adapter.b = autocast_to(adapter.b, dtype);
    }
    return through_merged_weight(autocast_to(x, dtype), autocast_to(weight, dtype),
                                 autocast_to(bias, dtype), rounded);
  }
  log.note(kAdaptedLinear, "as separate products", obstacle);
  const LowRankFactors update = low_rank_factors(x, weight, adapters);
  return add(linear(x, weight, bias), linear(update.inputs, update.weight));
}

Tensor linear(const Tensor& x, const Weight& weight) {
  return adapted_linear(x, weight.values, weight.bias, weight.adapters);
}

}  // namespace hs
