#include "tests/support/reference.h"

#include <algorithm>
#include <numbers>

namespace hs::reference {
namespace {

Array part(const Array& x, int64_t first, int64_t count) {
  return {x.begin() + first, x.begin() + first + count};
}

Real total(const Array& x) {
  Real result;
  for (const Real value : x) result += value;
  return result;
}

Array by_rows(const Array& x, int64_t width, const std::function<Array(const Array&)>& f) {
  Array y;
  for (int64_t first = 0; first < std::ssize(x); first += width) {
    const Array row = f(part(x, first, width));
    y.insert(y.end(), row.begin(), row.end());
  }
  return y;
}

Real log_sum_exp(const Array& x) {
  const double largest = std::ranges::max(x, {}, &Real::value).value;
  return largest + log(total(map(x, [&](Real value) { return exp(value - largest); })));
}

Array attend(const Array& qkv, const AttentionShape& s, int64_t batch, int64_t head, int64_t query,
             const std::vector<double>& mask) {
  const auto vector_of = [&](int64_t token, int64_t which) {
    const int64_t slot =
        which == 0 ? head : s.heads + (which - 1) * s.kv_heads + head * s.kv_heads / s.heads;
    return part(qkv, (batch * s.length + token) * s.packed_width() + slot * s.head_size,
                s.head_size);
  };
  Array scores(s.causal ? query + 1 : s.length);
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    scores[key] = total(zip(vector_of(query, 0), vector_of(key, 1), std::multiplies<>{})) /
                  std::sqrt(static_cast<double>(s.head_size));
  }
  const Array weights = softmax(scores, std::ssize(scores));
  const int64_t mask_row = ((batch * s.heads + head) * s.length + query) * s.length;
  Array y(s.head_size);
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    const Real weight = mask.empty() ? weights[key] : weights[key] * mask[mask_row + key];
    y = zip(y, vector_of(key, 2), [&](Real before, Real value) { return before + weight * value; });
  }
  return y;
}

}  // namespace

Array variables(const std::vector<float>& values) {
  Array x(values.size());
  std::ranges::transform(values, x.begin(), Real::variable);
  return x;
}

std::vector<double> values_of(const Array& x) {
  std::vector<double> values(x.size());
  std::ranges::transform(x, values.begin(), &Real::value);
  return values;
}

std::vector<double> gradient_of(const Array& x, const std::vector<double>& derivatives) {
  std::vector<double> gradient(x.size());
  std::ranges::transform(x, gradient.begin(), [&](Real value) { return derivatives[value.id]; });
  return gradient;
}

Array map(const Array& x, const std::function<Real(Real)>& f) {
  Array y(x.size());
  std::ranges::transform(x, y.begin(), f);
  return y;
}

Array zip(const Array& a, const Array& b, const std::function<Real(Real, Real)>& f) {
  Array y(std::max(a.size(), b.size()));
  for (size_t i = 0; i < y.size(); ++i) y[i] = f(a[i % a.size()], b[i % b.size()]);
  return y;
}

Array add(const Array& a, const Array& b) { return b.empty() ? a : zip(a, b, std::plus<>{}); }

Real relu(Real x) { return x.value > 0 ? x : Real{}; }

Real gelu(Real x) { return 0.5 * x * (1 + erf(x / std::numbers::sqrt2)); }

Real gelu_tanh(Real x) {
  return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Array sum(const Array& x, int64_t length, int64_t inner, double factor) {
  Array y(x.size() / length);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    y[i / (length * inner) * inner + i % inner] += factor * x[i];
  }
  return y;
}

Array softmax(const Array& x, int64_t width) {
  return by_rows(x, width, [](const Array& row) {
    const Real normalizer = log_sum_exp(row);
    return map(row, [&](Real value) { return exp(value - normalizer); });
  });
}

Array embedding(const std::vector<int32_t>& ids, const Array& table, int64_t width) {
  Array y(ids.size() * width);
  for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = table[ids[i / width] * width + i % width];
  return y;
}

Array matmul(const Array& a, const Array& b, int64_t m, int64_t n, int64_t k, bool transpose_b) {
  Array y(a.size() / k * n);
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t row = i / n;
    const int64_t column = i % n;
    const int64_t matrix = row / m * k * n % std::ssize(b);
    for (int64_t j = 0; j < k; ++j) {
      y[i] += a[row * k + j] * b[matrix + (transpose_b ? column * k + j : j * n + column)];
    }
  }
  return y;
}

Array linear(const Array& x, const Array& weight, const Array& bias, int64_t inputs) {
  return add(matmul(x, weight, 1, std::ssize(weight) / inputs, inputs, true), bias);
}

Array norm(const Array& x, const Array& weight, const Array& bias, int64_t width, bool centered,
           double eps) {
  const auto count = static_cast<double>(width);
  const Array y = by_rows(x, width, [&](const Array& row) {
    const Real mean = centered ? total(row) / count : Real{};
    const Array shifted = map(row, [&](Real value) { return value - mean; });
    const Real deviation = sqrt(total(zip(shifted, shifted, std::multiplies<>{})) / count + eps);
    return map(shifted, [&](Real value) { return value / deviation; });
  });
  return add(weight.empty() ? y : zip(y, weight, std::multiplies<>{}), bias);
}

Real cross_entropy(const Array& logits, const std::vector<int32_t>& targets, bool mean) {
  const int64_t classes = std::ssize(logits) / std::ssize(targets);
  Real loss;
  double counted = 0;
  for (int64_t row = 0; row < std::ssize(targets); ++row) {
    if (targets[row] < 0) continue;
    loss +=
        log_sum_exp(part(logits, row * classes, classes)) - logits[row * classes + targets[row]];
    ++counted;
  }
  return mean ? loss / counted : loss;
}

Array attention(const Array& qkv, const AttentionShape& shape, const std::vector<double>& mask) {
  Array y;
  for (int64_t token = 0; token < shape.batch * shape.length; ++token) {
    for (int64_t head = 0; head < shape.heads; ++head) {
      const Array mixed =
          attend(qkv, shape, token / shape.length, head, token % shape.length, mask);
      y.insert(y.end(), mixed.begin(), mixed.end());
    }
  }
  return y;
}

Array swiglu(const Array& x, int64_t width) {
  return by_rows(x, 2 * width, [&](const Array& row) {
    return zip(part(row, 0, width), part(row, width, width),
               [](Real gate, Real value) { return gate / (1 + exp(0 - gate)) * value; });
  });
}

Array rope(const Array& qkv, const AttentionShape& shape, double base, int64_t first_position) {
  Array y = qkv;
  const int64_t half = shape.head_size / 2;
  for (int64_t token = 0; token < shape.batch * shape.length; ++token) {
    const auto position = static_cast<double>(first_position + token % shape.length);
    for (int64_t head = 0; head < shape.heads + shape.kv_heads; ++head) {
      for (int64_t i = 0; i < half; ++i) {
        const double angle =
            position * std::pow(base, -static_cast<double>(i) / static_cast<double>(half));
        const int64_t at = token * shape.packed_width() + head * shape.head_size + i;
        y[at] = qkv[at] * std::cos(angle) - qkv[at + half] * std::sin(angle);
        y[at + half] = qkv[at] * std::sin(angle) + qkv[at + half] * std::cos(angle);
      }
    }
  }
  return y;
}

}  // namespace hs::reference
