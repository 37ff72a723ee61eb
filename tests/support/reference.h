// The ops by their definitions, on flat arrays of float64.
#pragma once

#include <functional>
#include <vector>

#include "halfstep/linear.h"
#include "tests/support/real.h"

namespace hs::reference {

using Array = std::vector<Real>;

Array variables(const std::vector<float>& values);
std::vector<double> values_of(const Array& x);
/// Picks those for the variables `x` out of `Trace::derivatives`.
std::vector<double> gradient_of(const Array& x, const std::vector<double>& derivatives);

Array map(const Array& x, const std::function<Real(Real)>& f);
/// The shorter operand is repeated.
Array zip(const Array& a, const Array& b, const std::function<Real(Real, Real)>& f);
Array add(const Array& a, const Array& b);

/// The elements of `x` at `source(index)`, for each index of `shape` in order.
using Index = std::vector<int64_t>;
Array pick(const Array& x, const Index& x_shape, const Index& shape,
           const std::function<Index(Index)>& source);
/// By NumPy's rule.
Array broadcast(const Array& x, const Index& x_shape, const Index& shape);

Real relu(Real x);
Real gelu(Real x);
Real gelu_tanh(Real x);

/// Sums the middle axis of [outer, length, inner].
Array sum(const Array& x, int64_t length, int64_t inner, double factor = 1);
Array softmax(const Array& x, int64_t width);
/// Rows of `width` gates and `width` values.
Array swiglu(const Array& x, int64_t width);
Array geglu(const Array& x, int64_t width, Real (*f)(Real) = gelu_tanh);
Array activate(Activation activation, const Array& x, int64_t width);
Array embedding(const std::vector<int32_t>& ids, const Array& table, int64_t width);
/// Batches of [m, k] x [k, n]. A `b` of one matrix serves them all.
Array matmul(const Array& a, const Array& b, int64_t m, int64_t n, int64_t k, bool transpose_b);
/// An empty bias or weight is absent, here and below.
Array linear(const Array& x, const Array& weight, const Array& bias, int64_t inputs);
Array norm(const Array& x, const Array& weight, const Array& bias, int64_t width, bool centered,
           double eps);
/// Targets below zero are ignored.
Real cross_entropy(const Array& logits, const std::vector<int32_t>& targets, bool mean);

struct AttentionShape {
  int64_t batch;
  int64_t length;
  int64_t heads;
  int64_t head_size;
  bool causal;
  int64_t kv_heads = heads;

  int64_t packed_width() const { return (heads + 2 * kv_heads) * head_size; }
};

/// `mask`, if given, multiplies the weights [batch, heads, query, key].
Array attention(const Array& qkv, const AttentionShape& shape,
                const std::vector<double>& mask = {});

/// An RMSNorm over each head of the queries, and of the keys, unless its weight is empty.
Array qk_norm(Array qkv, const AttentionShape& s, const Array& q_norm, const Array& k_norm,
              double eps);

/// `positions`, if given, has one for each token.
Array rope(const Array& qkv, const AttentionShape& shape, double base, int64_t first_position = 0,
           const std::vector<int32_t>& positions = {});

struct GeneralAttention {
  int64_t batch;
  int64_t queries;
  int64_t keys;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  double scale;
  std::function<bool(int64_t sequence, int64_t query, int64_t key)> sees;
};

/// `bias` and `dropout`, if given, are [batch, heads, query, key].
Array attention(const Array& q, const Array& k, const Array& v, const GeneralAttention& problem,
                const Array& bias, const std::vector<double>& dropout = {});

}  // namespace hs::reference
