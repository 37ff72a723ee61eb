#pragma once

#include <map>
#include <vector>

#include "src/base/scoped_value.h"
#include "src/ops/product.h"

namespace hs {

void check_adapters(const Tensor& x, const Tensor& weight,
                    const std::vector<LoraAdapter>& adapters);

/// A layer's adapters as one, for one pass over `x`: their a one below the other, and their scaled
/// b side by side with zeros around them. All the tensors have one type.
class StackedAdapters {
 public:
  StackedAdapters(const Weight& weight, const Tensor& x);

  /// One adapter that does what they all do.
  LoraAdapter as_one() const { return {.a = a_, .b = b_, .first_row = 0, .scale = 1}; }

  /// These give the layer's products their thin factors.
  void extend_forward(Product& y);
  void extend_backward(Product& dx, const Tensor& dy) const;

  /// Each adapter's a and b are the node's inputs from `first` on. `dthin` is dy b, if it is known.
  void backward(const Backward& node, size_t first, const Tensor& dy, const Factor& dthin) const;

 private:
  /// An adapter's matrix within a stacked one.
  struct Block {
    Shape shape;
    int64_t offset;
    int64_t row_stride;
    float scale;
  };

  Matrix matrix_of(const Tensor& x) const { return Matrix::of(x, rounding_); }
  Factor multiply(const Factor& a, const Factor& b) const;

  Rounding rounding_;
  Tensor x_;
  Tensor a_;
  Tensor b_;
  /// Of each adapter's a, and then its b.
  std::vector<Block> blocks_;
  Factor thin_;  // x a'
};

/// A scope in which no adapter changes or gets a gradient. So each layer's are stacked once, and
/// not for each token that is generated.
class FixedAdapters {
 public:
  explicit FixedAdapters(const Context& context)
      : context_(context), in_force_(AutogradState::of(context).fixed_adapters, this) {}

  /// The weight's adapters in the type of `x`: as one, if such a scope is open.
  static std::vector<LoraAdapter> for_input(const Weight& weight, const Tensor& x);

 private:
  Context context_;
  ScopedValue<FixedAdapters*> in_force_;
  /// By the layer's first adapter.
  std::map<const View*, LoraAdapter> stacked_;
};

/// The adapters by plain ops: together they add linear(inputs, weight) to the layer's result.
struct LowRankFactors {
  Tensor inputs;  // [..., the sum of their ranks]
  Tensor weight;  // [out, the sum of their ranks]
};

LowRankFactors low_rank_factors(const Tensor& x, const Tensor& weight,
                                const std::vector<LoraAdapter>& adapters);

}  // namespace hs
