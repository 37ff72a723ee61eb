// Float64 scalars that differentiate themselves. The reference ops are written once, forward only,
// so their gradients share no formula and no code with the library's.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace hs::reference {

/// Every scalar operation since the last `clear`.
class Trace {
 public:
  struct Step {
    int32_t a;
    int32_t b;
    double slope_a;
    double slope_b;
  };

  static Trace& get() {
    static Trace trace;
    return trace;
  }

  void clear() { steps_.clear(); }

  int32_t add(const Step& step) {
    steps_.push_back(step);
    return static_cast<int32_t>(steps_.size()) - 1;
  }

  /// The derivative of step `result` by every step.
  std::vector<double> derivatives(int32_t result) const {
    std::vector<double> by(steps_.size());
    by[result] = 1;
    for (int32_t i = result; i >= 0; --i) {
      const Step& step = steps_[i];
      if (step.a >= 0) by[step.a] += by[i] * step.slope_a;
      if (step.b >= 0) by[step.b] += by[i] * step.slope_b;
    }
    return by;
  }

 private:
  std::vector<Step> steps_;
};

struct Real {
  Real(double constant = 0) : value(constant) {}
  Real(double result, const Trace::Step& step) : value(result), id(Trace::get().add(step)) {}

  static Real variable(double value) { return {value, {-1, -1, 0, 0}}; }

  double value;
  int32_t id = -1;
};

inline Real chain(Real x, double value, double slope) { return {value, {x.id, -1, slope, 0}}; }

inline Real operator+(Real a, Real b) { return {a.value + b.value, {a.id, b.id, 1, 1}}; }
inline Real operator-(Real a, Real b) { return {a.value - b.value, {a.id, b.id, 1, -1}}; }
inline Real operator*(Real a, Real b) {
  return {a.value * b.value, {a.id, b.id, b.value, a.value}};
}
inline Real operator/(Real a, Real b) {
  return {a.value / b.value, {a.id, b.id, 1 / b.value, -a.value / (b.value * b.value)}};
}
inline Real& operator+=(Real& a, Real b) { return a = a + b; }

inline Real exp(Real x) { return chain(x, std::exp(x.value), std::exp(x.value)); }
inline Real log(Real x) { return chain(x, std::log(x.value), 1 / x.value); }
inline Real sqrt(Real x) { return chain(x, std::sqrt(x.value), 0.5 / std::sqrt(x.value)); }
inline Real sin(Real x) { return chain(x, std::sin(x.value), std::cos(x.value)); }
inline Real cos(Real x) { return chain(x, std::cos(x.value), -std::sin(x.value)); }
inline Real tanh(Real x) {
  return chain(x, std::tanh(x.value), 1 / std::pow(std::cosh(x.value), 2));
}
inline Real erf(Real x) {
  return chain(x, std::erf(x.value), M_2_SQRTPI * std::exp(-x.value * x.value));
}

}  // namespace hs::reference
