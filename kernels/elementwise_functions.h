// The functions that the elementwise kernel applies, in fp32 on both back ends. Each has its value
// and, if it is differentiable, a `backward` that gives its inputs' gradients from the output's.
#pragma once

#include <cmath>
#include <cstring>
#include <variant>

#include "kernels/kernel.h"

namespace hs::kernels::functions {

template <int Arity>
struct Function {
  static constexpr int kArity = Arity;
  /// Whether the gradient of one input depends on another. Only those that do are saved.
  static constexpr bool reads(int /*gradient_of*/, int /*input*/) { return true; }
};

struct Gradients {
  float first = 0;
  float second = 0;
  float third = 0;
};

/// int32 elements pass through the kernel as the floats that have their bits.
template <class To, class From>
HS_HOST_DEVICE To same_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof to);
  return to;
}

HS_HOST_DEVICE inline float sign_of(float x) { return x > 0 ? 1 : (x < 0 ? -1 : x); }

HS_HOST_DEVICE inline float logistic(float x) { return 1 / (1 + std::exp(-x)); }

struct Copy : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return x; }
};

struct Abs : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::fabs(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {dy * sign_of(x)}; }
};

struct Sign : Function<1> {
  static constexpr bool reads(int /*gradient_of*/, int /*input*/) { return false; }
  HS_HOST_DEVICE float operator()(float x) const { return sign_of(x); }
  HS_HOST_DEVICE Gradients backward(float /*dy*/, float /*x*/) const { return {}; }
};

struct Exp : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::exp(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {dy * std::exp(x)}; }
};

struct Log : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::log(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {dy / x}; }
};

struct Sqrt : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::sqrt(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {0.5F * dy / std::sqrt(x)}; }
};

struct Rsqrt : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return 1 / std::sqrt(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const {
    return {dy * (-0.5F / x / std::sqrt(x))};
  }
};

struct Sin : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::sin(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {dy * std::cos(x)}; }
};

struct Cos : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::cos(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {-dy * std::sin(x)}; }
};

/// Its derivative is taken on the side where nothing cancels.
struct Sigmoid : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return logistic(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const {
    const float tail = logistic(-std::fabs(x));
    return {dy * tail * (1 - tail)};
  }
};

struct LogSigmoid : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const {
    return (x < 0 ? x : 0) - std::log1p(std::exp(-std::fabs(x)));
  }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const { return {dy * logistic(-x)}; }
};

struct Tanh : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return std::tanh(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const {
    return Sigmoid{}.backward(4 * dy, 2 * x);
  }
};

struct Silu : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return x * logistic(x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const {
    const float gate = logistic(x);
    return {dy * gate * (1 + x * (1 - gate))};
  }
};

struct Clamp : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const { return x < low ? low : (x > high ? high : x); }
  HS_HOST_DEVICE Gradients backward(float dy, float x) const {
    return {x >= low && x <= high ? dy : 0};
  }
  float low;
  float high;
};

struct IntToFloat : Function<1> {
  HS_HOST_DEVICE float operator()(float bits) const {
    return static_cast<float>(same_bits<int32_t>(bits));
  }
};

/// Toward zero. What is out of range saturates, and NaN becomes 0.
struct FloatToInt : Function<1> {
  HS_HOST_DEVICE float operator()(float x) const {
    if (std::fabs(x) < 0x1p31F) return same_bits<float>(static_cast<int32_t>(x));
    return same_bits<float>(x > 0 ? INT32_MAX : (x < 0 ? INT32_MIN : 0));
  }
};

/// Its op passes the gradient on without a kernel.
struct Add : Function<2> {
  HS_HOST_DEVICE float operator()(float a, float b) const { return a + b; }
};

struct Sub : Function<2> {
  static constexpr bool reads(int /*gradient_of*/, int /*input*/) { return false; }
  HS_HOST_DEVICE float operator()(float a, float b) const { return a - b; }
  HS_HOST_DEVICE Gradients backward(float dy, float /*a*/, float /*b*/) const { return {dy, -dy}; }
};

struct Mul : Function<2> {
  static constexpr bool reads(int gradient_of, int input) { return input != gradient_of; }
  HS_HOST_DEVICE float operator()(float a, float b) const { return a * b; }
  HS_HOST_DEVICE Gradients backward(float dy, float a, float b) const { return {dy * b, dy * a}; }
};

struct Div : Function<2> {
  static constexpr bool reads(int gradient_of, int input) { return gradient_of == 1 || input == 1; }
  HS_HOST_DEVICE float operator()(float a, float b) const { return a / b; }
  HS_HOST_DEVICE Gradients backward(float dy, float a, float b) const {
    return {dy / b, -dy * (a / b / b)};
  }
};

/// At a base of 0 the formulas would give 0 times infinity, where the limit is 0.
struct Pow : Function<2> {
  HS_HOST_DEVICE float operator()(float a, float b) const { return std::pow(a, b); }
  HS_HOST_DEVICE Gradients backward(float dy, float a, float b) const {
    return {b == 0 ? 0 : dy * b * std::pow(a, b - 1),
            a == 0 && b >= 0 ? 0 : dy * std::pow(a, b) * std::log(a)};
  }
};

/// As in PyTorch, NaN wins, and equal inputs share the gradient.
struct Maximum : Function<2> {
  HS_HOST_DEVICE float operator()(float a, float b) const { return a > b || a != a ? a : b; }
  HS_HOST_DEVICE Gradients backward(float dy, float a, float b) const {
    if (a == b) return {dy / 2, dy / 2};
    return {a < b ? 0 : dy, b < a ? 0 : dy};
  }
};

struct Minimum : Function<2> {
  HS_HOST_DEVICE float operator()(float a, float b) const { return a < b || a != a ? a : b; }
  HS_HOST_DEVICE Gradients backward(float dy, float a, float b) const {
    return Maximum{}.backward(dy, -a, -b);
  }
};

/// 1 or 0, by how the inputs are ordered.
struct Compare : Function<2> {
  HS_HOST_DEVICE float operator()(float a, float b) const {
    return integers ? of(same_bits<int32_t>(a), same_bits<int32_t>(b)) : of(a, b);
  }
  template <class Number>
  HS_HOST_DEVICE float of(Number a, Number b) const {
    return (a < b ? less : (a > b ? greater : (a == b ? equal : unordered))) ? 1 : 0;
  }
  bool less = false;
  bool equal = false;
  bool greater = false;
  bool unordered = false;
  bool integers = false;
};

struct Where : Function<3> {
  static constexpr bool reads(int /*gradient_of*/, int input) { return input == 0; }
  HS_HOST_DEVICE float operator()(float condition, float a, float b) const {
    return condition != 0 ? a : b;
  }
  HS_HOST_DEVICE Gradients backward(float dy, float condition, float /*a*/, float /*b*/) const {
    return condition != 0 ? Gradients{0, dy, 0} : Gradients{0, 0, dy};
  }
};

using Any = std::variant<Copy, Abs, Sign, Exp, Log, Sqrt, Rsqrt, Sin, Cos, Sigmoid, LogSigmoid,
                         Tanh, Silu, Clamp, IntToFloat, FloatToInt, Add, Sub, Mul, Div, Pow,
                         Maximum, Minimum, Compare, Where>;

}  // namespace hs::kernels::functions
