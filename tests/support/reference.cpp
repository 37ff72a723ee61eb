#include "tests/support/reference.h"

#include <algorithm>
#include <numbers>
#include <numeric>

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

Array attend(const Array& q, const Array& k, const Array& v, const GeneralAttention& s,
             const Array& bias, const std::vector<double>& dropout, int64_t token, int64_t head) {
  const int64_t sequence = token / s.queries;
  const int64_t query = token % s.queries;
  const auto of_key = [&](const Array& x, int64_t key) {
    return part(
        x, ((sequence * s.keys + key) * s.kv_heads + head * s.kv_heads / s.heads) * s.head_size,
        s.head_size);
  };
  const int64_t row = ((sequence * s.heads + head) * s.queries + query) * s.keys;
  const Array own = part(q, (token * s.heads + head) * s.head_size, s.head_size);
  std::vector<int64_t> seen;
  Array scores;
  for (int64_t key = 0; key < s.keys; ++key) {
    if (!s.sees(sequence, query, key)) continue;
    seen.push_back(key);
    scores.push_back(s.scale * total(zip(own, of_key(k, key), std::multiplies<>{})) +
                     (bias.empty() ? 0 : bias[row + key]));
  }
  Array y(s.head_size);
  if (seen.empty()) return y;
  const Array weights = softmax(scores, std::ssize(scores));
  for (size_t i = 0; i < seen.size(); ++i) {
    const Real weight = dropout.empty() ? weights[i] : weights[i] * dropout[row + seen[i]];
    y = zip(y, of_key(v, seen[i]),
            [&](Real before, Real value) { return before + weight * value; });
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

Array pick(const Array& x, const Index& x_shape, const Index& shape,
           const std::function<Index(Index)>& source) {
  Array y(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>{}));
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    Index index(shape.size());
    int64_t rest = i;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      index[axis] = rest % shape[axis];
    const Index from = source(index);
    int64_t place = 0;
    for (size_t axis = 0; axis < x_shape.size(); ++axis) place = place * x_shape[axis] + from[axis];
    y[i] = x.at(place);
  }
  return y;
}

Array broadcast(const Array& x, const Index& x_shape, const Index& shape) {
  return pick(x, x_shape, shape, [&](Index index) {
    index.erase(index.begin(), index.end() - std::ssize(x_shape));
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] %= x_shape[axis];
    return index;
  });
}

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

Array activate(Activation activation, const Array& x, int64_t width) {
  if (activation == Activation::swiglu) return swiglu(x, width);
  if (activation == Activation::geglu) return geglu(x, width);
  if (activation == Activation::geglu_erf) return geglu(x, width, gelu);
  if (activation == Activation::relu) return map(x, relu);
  return map(x, activation == Activation::gelu ? gelu : gelu_tanh);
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

Array attention(const Array& q, const Array& k, const Array& v, const GeneralAttention& problem,
                const Array& bias, const std::vector<double>& dropout) {
  Array y;
  for (int64_t token = 0; token < problem.batch * problem.queries; ++token) {
    for (int64_t head = 0; head < problem.heads; ++head) {
      const Array mixed = attend(q, k, v, problem, bias, dropout, token, head);
      y.insert(y.end(), mixed.begin(), mixed.end());
    }
  }
  return y;
}

Array attention(const Array& qkv, const AttentionShape& s, const std::vector<double>& mask) {
  const auto heads_from = [&](int64_t first, int64_t count) {
    return by_rows(qkv, s.packed_width(), [&](const Array& row) {
      return part(row, first * s.head_size, count * s.head_size);
    });
  };
  return attention(
      heads_from(0, s.heads), heads_from(s.heads, s.kv_heads),
      heads_from(s.heads + s.kv_heads, s.kv_heads),
      {s.batch, s.length, s.length, s.heads, s.kv_heads, s.head_size,
       1 / std::sqrt(static_cast<double>(s.head_size)),
       [&](int64_t /*sequence*/, int64_t query, int64_t key) { return !s.causal || key <= query; }},
      {}, mask);
}

Array swiglu(const Array& x, int64_t width) {
  return by_rows(x, 2 * width, [&](const Array& row) {
    return zip(part(row, 0, width), part(row, width, width),
               [](Real gate, Real value) { return gate / (1 + exp(0 - gate)) * value; });
  });
}

Array geglu(const Array& x, int64_t width, Real (*f)(Real)) {
  return by_rows(x, 2 * width, [&](const Array& row) {
    return zip(part(row, 0, width), part(row, width, width),
               [f](Real gate, Real value) { return f(gate) * value; });
  });
}

Array qk_norm(Array qkv, const AttentionShape& s, const Array& q_norm, const Array& k_norm,
              double eps) {
  for (int64_t at = 0; at < std::ssize(qkv); at += s.head_size) {
    const int64_t head = at % s.packed_width() / s.head_size;
    const Array& weight = head < s.heads ? q_norm : k_norm;
    if (head >= s.heads + s.kv_heads || weight.empty()) continue;
    const auto first = qkv.begin() + at;
    std::ranges::copy(norm({first, first + s.head_size}, weight, {}, s.head_size, false, eps),
                      first);
  }
  return qkv;
}

Array rope(const Array& qkv, const AttentionShape& shape, double base, int64_t first_position,
           const std::vector<int32_t>& positions) {
  Array y = qkv;
  const int64_t half = shape.head_size / 2;
  for (int64_t token = 0; token < shape.batch * shape.length; ++token) {
    const auto position = static_cast<double>(
        first_position + (positions.empty() ? token % shape.length : positions[token]));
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
