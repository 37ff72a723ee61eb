#pragma once

#include <optional>

#include "src/ops/adapters.h"

namespace hs {

/// Checks the arguments of `linear`, and returns the type of its result.
DType check_linear(const Tensor& x, const Weight& weight);

/// One use of a Weight. It supplies the operands of its three products, and keeps what backward
/// needs of them. The caller launches those that give the result and the input's gradient, so each
/// can have an epilogue.
class LinearOp {
 public:
  /// Launches the forward product into `y`.
  using Epilogue = std::function<void(const Product&, const Tensor& y)>;

  /// For inputs like `x`, which has been through autocast. Both have been checked.
  LinearOp(const Tensor& x, const Weight& weight, Recipe recipe);

  /// Why no epilogue can follow the whole of the result, or empty if one can.
  std::string_view why_no_epilogue() const { return obstacle_; }
  /// Stand-ins for the products, to ask a kernel whether it takes them.
  kernels::AdaptedMatmul forward_shape(const Tensor& x) const;
  kernels::AdaptedMatmul backward_shape(const Tensor& x) const;

  /// The whole op, on the tape. The gradient that reaches its result must be that of the product,
  /// so whatever reads the result of an `epilogue` also applies its derivative.
  Tensor operator()(const Tensor& x, const Epilogue& epilogue = {}) const;

  // The rest is for an op of several layers.
  const Weight& weight() const { return weight_; }
  const Recipe& recipe() const { return recipe_; }
  /// Its inputs for the tape. Below, they are those of `node` from `first` on.
  std::vector<Tensor> parameters() const;

  Forms input_forms() const;
  Matrix round_input(const Tensor& x) const { return Matrix::of(x, recipe_.values, input_forms()); }
  Product forward(const Matrix& x);

  static Forms gradient_forms(const Backward& node, size_t first, bool needs_input);
  /// Launches the parameters' gradients, and returns the product for the input's if it is needed.
  std::optional<Product> backward(const Backward& node, size_t first, const Matrix& dy,
                                  bool needs_input) const;

 private:
  /// The one place that knows how a kind of weight is stored.
  Matrix weight_matrix(Forms forms) const;
  /// The weight's shape, over memory of the right type that no kernel will read.
  Matrix stand_in(const Tensor& x) const;
  void weight_gradients(const Backward& node, size_t first, const Matrix& dy) const;

  Weight weight_;
  Recipe recipe_;
  DType dtype_;
  std::string_view obstacle_;

  // From forward.
  std::optional<StackedAdapters> adapters_;
  Factor transposed_input_;
  Tensor weight_scale_;
  std::optional<Matrix> kept_weight_;
};

}  // namespace hs
