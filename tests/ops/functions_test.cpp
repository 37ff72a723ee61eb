#include <algorithm>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

using ref::Real;

class FunctionTest : public OpTest {
 protected:
  using Unary = std::function<Tensor(const Tensor&)>;
  using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

  void check_unary(const Unary& op, const std::function<Real(Real)>& reference) {
    for (const Shape& shape : {Shape{3, 347}, Shape{}}) {
      check({{shape},
             [&](const Tensors& x) { return Tensors{cast(op(x[0]), dtype())}; },
             [&](const Arrays& x) { return Arrays{ref::map(x[0], reference)}; }});
    }
  }

  void check_binary(const Binary& op, const std::function<Real(Real, Real)>& reference) {
    const std::vector<std::array<Shape, 3>> cases{{{{5, 40}, {5, 40}, {5, 40}}},
                                                  {{{4, 1, 19}, {3, 1}, {4, 3, 19}}},
                                                  {{{1, 6, 1, 8}, {2, 1, 5, 1}, {2, 6, 5, 8}}},
                                                  {{{33}, {2, 33}, {2, 33}}}};
    for (const auto& shapes : cases) {
      check({{shapes[0], shapes[1]},
             [&](const Tensors& x) { return Tensors{cast(op(x[0], x[1]), dtype())}; },
             [&](const Arrays& x) {
               return Arrays{ref::zip(ref::broadcast(x[0], shapes[0], shapes[2]),
                                      ref::broadcast(x[1], shapes[1], shapes[2]), reference)};
             }});
    }
  }

  /// For the ops that need it. It is made in fp32, so that it adds no rounding of its own.
  static Tensor positive(const Tensor& x) {
    const Tensor wide = cast(x, DType::fp32);
    return add_scalar(mul(wide, wide), 0.5F);
  }
  static Real positive(Real x) { return x * x + 0.5; }

  Tensor ints(const std::vector<int32_t>& values) const {
    return Tensor::from_ints(context(), {std::ssize(values)}, values);
  }

  /// The gradient of the sum of `op` at `values`.
  std::vector<float> slopes(const Unary& op, const std::vector<float>& values) const {
    const Tensor x = variable(floats(values));
    backward(sum(op(x)));
    return x.grad().to_floats();
  }
};

using Floats = std::vector<float>;

HS_SUITE(FunctionOp, FunctionTest, kBackendsAndTypes);

TEST_P(FunctionOp, OfAnyNumber) {
  check_unary(hs::neg, [](Real x) { return 0 - x; });
  check_unary(hs::abs, [](Real x) { return x.value < 0 ? 0 - x : x; });
  check_unary(hs::exp, [](Real x) { return exp(x); });
  check_unary(hs::sin, [](Real x) { return sin(x); });
  check_unary(hs::cos, [](Real x) { return cos(x); });
  check_unary(hs::tanh, [](Real x) { return tanh(x); });
  check_unary(hs::log_sigmoid, [](Real x) { return 0 - log(1 + exp(0 - x)); });
  check_unary(hs::sigmoid, [](Real x) { return 1 / (1 + exp(0 - x)); });
  check_unary(hs::silu, [](Real x) { return x / (1 + exp(0 - x)); });
  check_unary([](const Tensor& x) { return add_scalar(x, 1.5F); }, [](Real x) { return x + 1.5; });
  check_unary([](const Tensor& x) { return mul(sign(x), x); }, [](Real x) { return sqrt(x * x); });
}

TEST_P(FunctionOp, OfPositiveNumbers) {
  check_unary([](const Tensor& x) { return hs::log(positive(x)); },
              [](Real x) { return log(positive(x)); });
  check_unary([](const Tensor& x) { return hs::sqrt(positive(x)); },
              [](Real x) { return sqrt(positive(x)); });
  check_unary([](const Tensor& x) { return hs::div(3, positive(x)); },
              [](Real x) { return 3 / positive(x); });
}

TEST_P(FunctionOp, WithANumber) {
  check_unary([](const Tensor& x) { return hs::pow(x, 3); }, [](Real x) { return x * x * x; });
  check_unary([](const Tensor& x) { return hs::pow(2, x); },
              [](Real x) { return exp(x * std::log(2.0)); });
  check_unary([](const Tensor& x) { return maximum(x, 0); }, ref::relu);
  check_unary([](const Tensor& x) { return minimum(0.0, x); },
              [](Real x) { return x - ref::relu(x); });
  check_unary([](const Tensor& x) { return clamp(x, 0, INFINITY); }, ref::relu);
  EXPECT_EQ(hs::div(random({2}, dtype()), 3).dtype(), dtype());
}

TEST_P(FunctionOp, BroadcastBothWays) {
  check_binary(hs::add, std::plus<>{});
  check_binary(hs::sub, std::minus<>{});
  check_binary(hs::mul, std::multiplies<>{});
  check_binary([](const Tensor& a, const Tensor& b) { return hs::div(a, positive(b)); },
               [](Real a, Real b) { return a / positive(b); });
  check_binary([](const Tensor& a,
                  const Tensor& b) { return hs::pow(positive(a), hs::tanh(cast(b, DType::fp32))); },
               [](Real a, Real b) { return exp(tanh(b) * log(positive(a))); });
}

// One side is kept clear of the other, so that finite differences never straddle the kink.
TEST_P(FunctionOp, MinimumAndMaximum) {
  const auto far = [](const Tensor& b) { return add(cast(b, DType::fp32), scale(sign(b), 8)); };
  const auto exact = [](Real b) { return b + std::copysign(8.0, b.value); };
  check_binary([&](const Tensor& a, const Tensor& b) { return maximum(a, far(b)); },
               [&](Real a, Real b) { return b.value > 0 ? exact(b) : a; });
  check_binary([&](const Tensor& a, const Tensor& b) { return minimum(far(a), b); },
               [&](Real a, Real b) { return a.value < 0 ? exact(a) : b; });
}

TEST_P(FunctionOp, Where) {
  const Shape shape{3, 5, 18};
  const std::vector<int32_t> flags = random_ids(3 * 18, 2);
  const Tensor condition = Tensor::from_ints(context(), {3, 1, 18}, flags);
  check({{{5, 1}, shape},
         [&](const Tensors& x) { return Tensors{where(condition, x[0], x[1])}; },
         [&](const Arrays& x) {
           const ref::Array chosen =
               ref::broadcast({flags.begin(), flags.end()}, {3, 1, 18}, shape);
           ref::Array y = ref::broadcast(x[0], {5, 1}, shape);
           for (size_t i = 0; i < y.size(); ++i) y[i] = chosen[i].value != 0 ? y[i] : x[1][i];
           return Arrays{y};
         }});
}

TEST_P(FunctionOp, LogSoftmaxAlongAnyAxis) {
  const auto of_rows = [](const ref::Array& x, int64_t width) {
    return ref::map(ref::softmax(x, width), [](Real p) { return log(p); });
  };
  check({{{3, 2500}},
         [](const Tensors& x) { return Tensors{log_softmax(x[0])}; },
         [&](const Arrays& x) { return Arrays{of_rows(x[0], 2500)}; }});
  const auto swapped = [](ref::Index i) { return ref::Index{i[1], i[0]}; };
  check({{{7, 5}},
         [](const Tensors& x) { return Tensors{log_softmax(x[0], 0)}; },
         [&](const Arrays& x) {
           return Arrays{ref::pick(of_rows(ref::pick(x[0], {7, 5}, {5, 7}, swapped), 7), {5, 7},
                                   {7, 5}, swapped)};
         }});
}

TEST_P(FunctionOp, ArgmaxAlongAnyAxis) {
  for (const Shape& shape : {Shape{3, 70, 5}, Shape{2, 9001, 1}}) {
    const Tensor x = random(shape, dtype());
    const Floats values = x.to_floats();
    std::vector<int32_t> expected(shape[0] * shape[2]);
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const auto at = [&](int64_t j) {
        return values[(i / shape[2] * shape[1] + j) * shape[2] + i % shape[2]];
      };
      for (int32_t j = 0; j < shape[1]; ++j)
        expected[i] = at(j) > at(expected[i]) ? j : expected[i];
    }
    EXPECT_EQ(argmax(x, 1).shape(), (Shape{shape[0], shape[2]}));
    EXPECT_EQ(argmax(x, 1).to_ints(), expected);
  }
}

HS_SUITE(FunctionValues, FunctionTest, kBackends);

TEST_P(FunctionValues, AtTheEdgesAreThoseOfPyTorch) {
  EXPECT_EQ(hs::sigmoid(floats({-200, 200})).to_floats(), (Floats{0, 1}));
  EXPECT_EQ(hs::log_sigmoid(floats({-200, 200})).to_floats(), (Floats{-200, 0}));
  EXPECT_EQ(slopes(hs::log_sigmoid, {-200, 0, 200}), (Floats{1, 0.5F, 0}));
  EXPECT_EQ(slopes(hs::sigmoid, {-200, 200}), (Floats{0, 0}));
  EXPECT_EQ(slopes(hs::tanh, {-200, 200}), (Floats{0, 0}));
  EXPECT_EQ(slopes(hs::silu, {-200, 200}), (Floats{0, 1}));
  EXPECT_EQ(slopes(hs::abs, {0}), Floats{0});
  EXPECT_EQ(slopes([](const Tensor& x) { return hs::pow(x, 0); }, {0}), Floats{0});
  EXPECT_EQ(slopes([](const Tensor& x) { return hs::pow(0, x); }, {2}), Floats{0});
  EXPECT_EQ(slopes([](const Tensor& x) { return maximum(x, 1); }, {0, 1, 2}), (Floats{0, 0.5, 1}));
  EXPECT_EQ(slopes([](const Tensor& x) { return clamp(x, 0, 1); }, {-1, 0, 1, 2}),
            (Floats{0, 1, 1, 0}));
  EXPECT_EQ(clamp(floats({-1, 0.5, 2}), 0, 1).to_floats(), (Floats{0, 0.5, 1}));
  EXPECT_TRUE(close(log_softmax(floats({0, 1000})), {-1000, 0}, 1e-6));

  const Tensor nan = floats({NAN});
  for (const Tensor& y : {maximum(nan, 1), maximum(1, nan), minimum(nan, 1), minimum(1, nan),
                          clamp(nan, 0, 1), sign(nan)}) {
    EXPECT_TRUE(std::isnan(y.item()));
  }
  EXPECT_EQ(argmax(floats({1, 3, 3, 2})).to_ints()[0], 1);
  EXPECT_EQ(argmax(floats({1, NAN, 3, NAN})).to_ints()[0], 1);
  EXPECT_EQ(argmax(floats({-INFINITY, -INFINITY})).to_ints()[0], 0);
}

TEST_P(FunctionValues, ComparisonsGiveOnesAndZeros) {
  const Tensor x = floats({1, 2, 3, NAN}, DType::bf16);
  EXPECT_EQ(eq(x, 2).to_floats(), (Floats{0, 1, 0, 0}));
  EXPECT_EQ(ne(x, 2).to_floats(), (Floats{1, 0, 1, 1}));
  EXPECT_EQ(lt(x, 2).to_floats(), (Floats{1, 0, 0, 0}));
  EXPECT_EQ(le(x, 2).to_floats(), (Floats{1, 1, 0, 0}));
  EXPECT_EQ(gt(x, 2).to_floats(), (Floats{0, 0, 1, 0}));
  EXPECT_EQ(ge(2, x).to_floats(), (Floats{1, 1, 0, 0}));
  EXPECT_EQ(eq(x, x).dtype(), DType::fp32);
  EXPECT_FALSE(gt(variable(x), 0).requires_grad());
}

TEST_P(FunctionValues, IntegersStayExact) {
  const Tensor large = ints({16777216, 16777217, -1, INT32_MIN});
  EXPECT_EQ(eq(large, 16777217).to_floats(), (Floats{0, 1, 0, 0}));
  EXPECT_EQ(lt(large, ints({16777217})).to_floats(), (Floats{1, 0, 1, 1}));
  EXPECT_EQ(gt(ints({0, 1}), 0.5).to_floats(), (Floats{0, 1}));
  EXPECT_EQ(where(ints({0, 1, 1, INT32_MIN}), large, -100).to_ints(),
            (std::vector<int32_t>{-100, 16777217, -1, INT32_MIN}));
  EXPECT_EQ(cast(floats({-1.75, 2.5, 1e20F, NAN}), DType::int32).to_ints(),
            (std::vector<int32_t>{-1, 2, INT32_MAX, 0}));
  EXPECT_EQ(cast(arange(context(), 3), DType::fp16).to_floats(), (Floats{0, 1, 2}));
}

TEST_P(FunctionValues, AnEmptyResultGivesZeroGradients) {
  const Tensor row = variable(random({1, 3}));
  backward(sum(hs::div(Tensor::zeros(context(), {0, 3}), row)));
  EXPECT_EQ(row.grad().to_floats(), (Floats{0, 0, 0}));
}

TEST_P(FunctionValues, FollowAutocast) {
  const Autocast autocast{context(), Precision::fp16};
  const Tensor x = floats({12}, DType::fp16);
  EXPECT_NEAR(hs::exp(x).item(), 162754.8, 0.1);
  EXPECT_EQ(hs::tanh(x).dtype(), DType::fp16);
}

TEST_P(FunctionValues, BadArgumentsAreNamed) {
  EXPECT_TRUE(throws([&] { hs::div(random({2, 3}), random({2})); },
                     "div: shapes [2, 3] and [2] do not broadcast"));
  EXPECT_TRUE(throws([&] { hs::pow(2, 3); }, "pow: at least one input must be a tensor"));
  EXPECT_TRUE(throws([&] { hs::exp(ints({1})); }, "exp: needs floating-point inputs"));
  EXPECT_TRUE(throws([&] { maximum(Tensor{}, 1); }, "maximum: an input is missing"));
  EXPECT_TRUE(throws([&] { where({}, 1, 2); }, "where: an input is missing"));
  EXPECT_TRUE(throws([&] { where(floats({1}), ints({1}), 0.5); }, "where: needs floating-point"));
  EXPECT_TRUE(throws([&] { clamp(floats({1}), 2, 1); }, "clamp: low is 2"));
  EXPECT_TRUE(throws([&] { argmax(random({2, 0})); }, "argmax: axis -1 of shape [2, 0]"));
  EXPECT_TRUE(throws([&] { log_softmax(random({2}), 1); }, "log_softmax: shape [2] has no axis 1"));
}

}  // namespace
}  // namespace hs::test
