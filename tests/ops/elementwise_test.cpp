#include <algorithm>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

HS_SUITE(ElementwiseOp, OpTest, kBackendsAndTypes);

const std::vector<Shape> kShapes{{}, {3}, {7, 11}, {3, 41, 167}};

OpCase unary(const Shape& shape, const std::function<Tensor(const Tensor&)>& op,
             const std::function<ref::Real(ref::Real)>& reference) {
  return {{shape},
          [=](const Tensors& x) { return Tensors{op(x[0])}; },
          [=](const Arrays& x) { return Arrays{ref::map(x[0], reference)}; }};
}

std::vector<OpCase> binary(Tensor (*op)(const Tensor&, const Tensor&),
                           const std::function<ref::Real(ref::Real, ref::Real)>& reference) {
  const std::vector<std::vector<Shape>> pairs{
      {{}, {}},        {{3, 41, 167}, {3, 41, 167}}, {{5, 7, 3}, {7, 3}},
      {{13}, {9, 13}}, {{700, 24}, {1, 24}},         {{3, 1031}, {1031}},
      {{6, 5}, {}}};
  std::vector<OpCase> cases;
  cases.reserve(pairs.size());
  for (const auto& shapes : pairs) {
    cases.push_back({shapes, [=](const Tensors& x) { return Tensors{op(x[0], x[1])}; },
                     [=](const Arrays& x) { return Arrays{ref::zip(x[0], x[1], reference)}; }});
  }
  return cases;
}

TEST_P(ElementwiseOp, Relu) {
  for (const Shape& shape : kShapes) check(unary(shape, relu, ref::relu));
}

TEST_P(ElementwiseOp, Gelu) {
  for (const Shape& shape : kShapes) check(unary(shape, gelu, ref::gelu));
}

TEST_P(ElementwiseOp, GeluTanh) {
  for (const Shape& shape : kShapes) check(unary(shape, gelu_tanh, ref::gelu_tanh));
}

TEST_P(ElementwiseOp, SwigluAndGeglu) {
  for (const Shape& shape : {Shape{2}, {7, 22}, {3, 5, 96}, {9, 2062}}) {
    check({{shape},
           [](const Tensors& x) { return Tensors{swiglu(x[0]), geglu(x[0]), geglu_erf(x[0])}; },
           [&](const Arrays& x) {
             return Arrays{ref::swiglu(x[0], shape.back() / 2), ref::geglu(x[0], shape.back() / 2),
                           ref::geglu(x[0], shape.back() / 2, ref::gelu)};
           }});
  }
  EXPECT_TRUE(throws([&] { swiglu(random({2, 3})); }, "must be even"));
}

TEST_P(ElementwiseOp, GatesSaturateWithoutANan) {
  for (const auto op : {swiglu, geglu, geglu_erf}) {
    const Tensor x = variable(floats({1024, -1024, 2, 2}, dtype()));
    const Tensor y = op(x);
    EXPECT_TRUE(close(y, {2048, 0}, 0));
    backward(y, Tensor::full(context(), {2}, 1));
    EXPECT_TRUE(close(x.grad(), {2, 0, 1024, 0}, 0));
  }
}

TEST_P(ElementwiseOp, GelusSaturateExactly) {
  for (const auto op : {gelu, gelu_tanh}) {
    const Tensor x = variable(floats({20.625F, -20.625F, 49152, -49152}, dtype()));
    const Tensor y = op(x);
    EXPECT_TRUE(close(y, {20.625, 0, 49152, 0}, 0));
    backward(y, Tensor::full(context(), {4}, 1));
    EXPECT_TRUE(close(x.grad(), {1, 0, 1, 0}, 0));
  }
}

TEST_P(ElementwiseOp, ActivationsPassNanOn) {
  for (const auto op : {relu, gelu, gelu_tanh}) {
    EXPECT_TRUE(std::isnan(op(floats({NAN}, dtype())).item()));
  }
}

TEST_P(ElementwiseOp, Rsqrt) {
  const Tensor one = Tensor::full(context(), {}, 1);
  for (const Shape& shape : kShapes) {
    check(unary(
        shape,
        [&](const Tensor& x) { return cast(rsqrt(add(cast(relu(x), DType::fp32), one)), dtype()); },
        [](ref::Real x) { return 1 / sqrt(ref::relu(x) + 1); }));
  }
}

TEST_P(ElementwiseOp, Transpose) {
  for (const int64_t inner : {1, 3, 16}) {
    const auto reference = [inner](const Arrays& x) {
      ref::Array y(x[0].size());
      for (int64_t i = 0; i < std::ssize(y); ++i) {
        const int64_t row = i / inner;
        const std::array at{row / 105, row / 21 % 5, row / 7 % 3, row % 7};
        y[(at[0] * 105 + at[3] * 15 + at[2] * 5 + at[1]) * inner + i % inner] = x[0][i];
      }
      return Arrays{y};
    };
    check({{{2, 5, 3, 7, inner}},
           [](const Tensors& x) { return Tensors{transpose(x[0], -2, 1)}; },
           reference});
  }
}

TEST_P(ElementwiseOp, Repeat) {
  for (const auto& [axis, inner] : {std::pair{0, 24}, {1, 8}, {-1, 1}}) {
    const auto reference = [period = inner](const Arrays& x) {
      ref::Array y(5 * x[0].size());
      for (int i = 0; i < std::ssize(y); ++i) y[i] = x[0][i / (5 * period) * period + i % period];
      return Arrays{y};
    };
    check({{{3, 8}},
           [at = axis](const Tensors& x) { return Tensors{repeat(x[0], at, 5)}; },
           reference});
  }
}

TEST_P(ElementwiseOp, Scale) {
  for (const Shape& shape : kShapes) {
    check(unary(
        shape, [](const Tensor& x) { return scale(x, -1.75F); },
        [](ref::Real x) { return -1.75 * x; }));
  }
}

TEST_P(ElementwiseOp, Add) {
  for (const OpCase& c : binary(add, std::plus<>{})) check(c);
}

TEST_P(ElementwiseOp, Sub) {
  for (const OpCase& c : binary(sub, std::minus<>{})) check(c);
}

TEST_P(ElementwiseOp, Mul) {
  for (const OpCase& c : binary(mul, std::multiplies<>{})) check(c);
}

TEST_P(ElementwiseOp, OneTensorAsBothOperands) {
  check(unary(
      {37}, [](const Tensor& x) { return add(mul(x, x), x); },
      [](ref::Real x) { return x * x + x; }));
}

TEST_P(ElementwiseOp, Cast) {
  for (const Shape& shape : kShapes) {
    check(unary(shape, [](const Tensor& x) { return cast(x, DType::fp32); }, std::identity{}));
    check(unary(
        shape, [](const Tensor& x) { return cast(cast(x, DType::fp32), x.dtype()); },
        std::identity{}));
  }
}

TEST_P(ElementwiseOp, Reshape) {
  check(unary({6, 35}, [](const Tensor& x) { return gelu(reshape(x, {5, -1, 2})); }, ref::gelu));
  EXPECT_EQ(reshape(random({6, 35}), {5, -1, 2}).shape(), (Shape{5, 21, 2}));
}

TEST_P(ElementwiseOp, Slice) {
  check({{{9, 5}},
         [](const Tensors& x) { return Tensors{slice(x[0], 2, 7)}; },
         [](const Arrays& x) { return Arrays{{x[0].begin() + 10, x[0].begin() + 35}}; }});
}

TEST_P(ElementwiseOp, Dropout) {
  constexpr float kRate = 0.3F;
  const Shape shape{3, 41, 167};
  const std::vector<float> kept = dropout(Tensor::full(context(), shape, 1), kRate).to_floats();
  ref::Array mask;
  for (const float value : kept) mask.emplace_back(value == 0 ? 0 : 1 / 0.7);
  const auto dropped = static_cast<double>(std::ranges::count(kept, 0));
  EXPECT_NEAR(dropped / static_cast<double>(kept.size()), kRate, 0.01);
  check({{shape},
         [](const Tensors& x) { return Tensors{dropout(x[0], kRate)}; },
         [&](const Arrays& x) { return Arrays{ref::zip(x[0], mask, std::multiplies<>{})}; }});
}

TEST_P(ElementwiseOp, DropoutDrawsAnewAndIsOffUnderInference) {
  const Tensor x = random({999}, dtype());
  EXPECT_NE(dropout(x, 0.5F).to_floats(), dropout(x, 0.5F).to_floats());
  const Inference inference{context()};
  EXPECT_EQ(dropout(x, 0.5F).to_floats(), x.to_floats());
}

TEST_P(ElementwiseOp, RandnHasNormalMoments) {
  const Tensor x = cast(randn(context(), {200003}, 2, dtype()), DType::fp32);
  const Tensor squares = mul(x, x);
  EXPECT_NEAR(mean(x).item(), 0, 0.02);
  EXPECT_NEAR(mean(squares).item(), 4, 0.05);
  EXPECT_NEAR(mean(mul(squares, squares)).item(), 48, 1.5);
}

}  // namespace
}  // namespace hs::test
