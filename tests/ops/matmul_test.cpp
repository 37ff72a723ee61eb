#include <algorithm>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

HS_SUITE(FeedForwardOp, OpTest, both_implementations());

struct Sizes {
  int64_t m;
  int64_t n;
  int64_t k;
};

class MatmulTest : public OpTest {
 protected:
  /// As with parameters: their gradients are fp32, and may wait to share a launch.
  void check_fp32_weights(Sizes s) {
    ref::Trace::get().clear();
    Tensors leaves;
    Arrays exact;
    for (const Shape& shape : {Shape{s.m, s.k}, {s.n, s.k}, {s.n}, {s.n, s.k}}) {
      leaves.push_back(variable(cast(random(shape, dtype()), DType::fp32)));
      exact.push_back(ref::variables(leaves.back().to_floats()));
    }
    const Tensor dy = random({s.m, s.n}, dtype());
    // Weight 1 is used twice, so one of its gradients is added to the other.
    const auto y = [&](size_t weight, const Tensor& bias) {
      const Autocast autocast{context(), precision()};
      return linear(leaves[0], leaves[weight], bias);
    };
    backward(add(add(y(1, leaves[2]), y(3, leaves[2])), y(1, {})), dy);

    const auto exact_y = [&](size_t weight, const ref::Array& bias) {
      return ref::linear(exact[0], exact[weight], bias, s.k);
    };
    const ref::Array all =
        ref::add(ref::add(exact_y(1, exact[2]), exact_y(3, exact[2])), exact_y(1, {}));
    const ref::Array total = ref::linear(all, ref::variables(dy.to_floats()), {}, s.m * s.n);
    const std::vector<double> derivatives = ref::Trace::get().derivatives(total[0].id);
    for (size_t i = 0; i < leaves.size(); ++i) {
      EXPECT_TRUE(close(leaves[i].grad(), ref::gradient_of(exact[i], derivatives),
                        tolerance_of(DType::fp32)))
          << i;
    }
  }
};

HS_SUITE(MatmulOp, MatmulTest, kBackendsAndTypes);

TEST_P(MatmulOp, Linear) {
  for (const Sizes s : {Sizes{1, 1, 1},
                        {7, 5, 3},
                        {33, 65, 47},
                        {128, 64, 96},
                        {1031, 8, 16},
                        {3, 531, 9},
                        {2, 16, 2},
                        {37, 208, 10},
                        {1, 13, 1096}}) {
    check({{{s.m, s.k}, {s.n, s.k}, {s.n}},
           [](const Tensors& x) { return Tensors{linear(x[0], x[1], x[2])}; },
           [&](const Arrays& x) { return Arrays{ref::linear(x[0], x[1], x[2], s.k)}; }});
  }
}

TEST_P(MatmulOp, Fp32WeightsUnderAutocast) {
  check_fp32_weights({70, 136, 264});
  check_fp32_weights({300, 16, 16});
}

TEST_P(MatmulOp, Fp32WeightsOverLongSums) { check_fp32_weights({1100, 8, 8}); }

TEST_P(MatmulOp, LinearWithoutBiasAtAnyRank) {
  for (const Shape& shape : {Shape{11}, Shape{2, 3, 5, 11}}) {
    check({{shape, {7, 11}},
           [](const Tensors& x) { return Tensors{linear(x[0], x[1])}; },
           [](const Arrays& x) { return Arrays{ref::linear(x[0], x[1], {}, 11)}; }});
  }
}

TEST_P(MatmulOp, MatmulPlainBatchedAndTransposed) {
  for (const Sizes s : {Sizes{7, 5, 3}, {16, 24, 32}}) {
    for (const bool transposed : {false, true}) {
      const Shape b = transposed ? Shape{s.n, s.k} : Shape{s.k, s.n};
      for (const Shape& b_shape : {b, Shape{2, 3, b[0], b[1]}}) {
        check({{{2, 3, s.m, s.k}, b_shape},
               [&](const Tensors& x) {
                 return Tensors{matmul(x[0], x[1], {.transpose_b = transposed})};
               },
               [&](const Arrays& x) {
                 return Arrays{ref::matmul(x[0], x[1], s.m, s.n, s.k, transposed)};
               }});
      }
    }
  }
}

TEST_P(MatmulOp, OneTensorAsBothFactors) {
  check({{{9, 13}},
         [](const Tensors& x) { return Tensors{matmul(x[0], x[0], {.transpose_b = true})}; },
         [](const Arrays& x) { return Arrays{ref::matmul(x[0], x[0], 9, 9, 13, true)}; }});
}

TEST_P(MatmulOp, EmptyInputGivesEmptyOutputAndZeroGradients) {
  const Tensor x = variable(Tensor::zeros(context(), {0, 2100}, dtype()));
  const Tensor weight = variable(random({3, 2100}, dtype()));
  const Tensor bias = variable(random({3}, dtype()));
  const Tensor y = linear(x, weight, bias);
  EXPECT_EQ(y.shape(), (Shape{0, 3}));
  backward(sum(y));
  EXPECT_EQ(x.grad().shape(), x.shape());
  EXPECT_TRUE(close(weight.grad(), std::vector<double>(6300), 0));
  EXPECT_TRUE(close(bias.grad(), {0, 0, 0}, 0));
}

TEST_P(MatmulOp, NoInputFeaturesLeaveTheBias) {
  const Tensor none = Tensor::zeros(context(), {2, 0}, dtype());
  EXPECT_TRUE(close(linear(none, none, floats({1, 2}, dtype())), {1, 2, 1, 2}, 0));
}

TEST_P(FeedForwardOp, EachActivation) {
  using enum Activation;
  for (const Sizes s : {Sizes{7, 5, 3}, {131, 136, 16}, {3, 8, 456}, {1, 24, 16}}) {
    for (const Activation activation : {gelu, gelu_tanh, swiglu, geglu, geglu_erf}) {
      const int64_t up = is_gated(activation) ? 2 * s.n : s.n;
      // Scaled to the curved part of the activations.
      check({{{s.m, s.k}, {up, s.k}, {up}, {24, s.n}, {24}},
             [&](const Tensors& x) {
               return Tensors{feed_forward(scale(x[0], s.k > 100 ? 0x1p-4F : 0.25F),
                                           {x[1], x[2], x[3], x[4]}, activation)};
             },
             [&](const Arrays& x) {
               const ref::Array scaled = ref::map(
                   x[0], [&](ref::Real value) { return value * (s.k > 100 ? 0x1p-4 : 0.25); });
               const ref::Array hidden =
                   ref::activate(activation, ref::linear(scaled, x[1], x[2], s.k), s.n);
               return Arrays{ref::linear(hidden, x[3], x[4], s.n)};
             }});
    }
  }
}

TEST_P(FeedForwardOp, ReluWithoutBiases) {
  check({{{2, 3, 8}, {16, 8}, {8, 16}},
         [](const Tensors& x) {
           return Tensors{
               feed_forward(x[0], {.up_weight = x[1], .down_weight = x[2]}, Activation::relu)};
         },
         [](const Arrays& x) {
           const ref::Array hidden =
               ref::activate(Activation::relu, ref::linear(x[0], x[1], {}, 8), 16);
           return Arrays{ref::linear(hidden, x[2], {}, 16)};
         }});
}

TEST_P(FeedForwardOp, DropoutIsThatOfTheOp) {
  context().set_seed(0);
  const std::vector<float> mask = dropout(Tensor::full(context(), {70, 72}, 1), 0.5F).to_floats();
  check({{{70, 8}, {72, 8}, {8, 72}},
         [](const Tensors& x) {
           return Tensors{feed_forward(
               x[0], {.up_weight = x[1], .down_weight = x[2], .dropout = 0.5F}, Activation::gelu)};
         },
         [&](const Arrays& x) {
           const ref::Array hidden =
               ref::activate(Activation::gelu, ref::linear(x[0], x[1], {}, 8), 72);
           return Arrays{ref::linear(ref::zip(hidden, ref::variables(mask), std::multiplies{}),
                                     x[2], {}, 72)};
         }});
}

// In bf16 the fused backward pass finds a value from the result, which such gates nearly erase.
TEST_P(FeedForwardOp, AGateOfZeroOrFarBelowKeepsItsGradient) {
  const std::vector<float> gates{0, -0.0F, 0x1p-14F, -12, -70, -96, -1024, 1024};
  std::vector<float> biases = gates;
  biases.resize(16, 3);
  for (const Activation activation :
       {Activation::swiglu, Activation::geglu, Activation::geglu_erf}) {
    const Tensor bias = variable(floats(biases, dtype()));
    const auto filled = [&](const Shape& shape, float value) {
      return Tensor::full(context(), shape, value, dtype());
    };
    backward(
        feed_forward(filled({2, 8}, 0), {filled({16, 8}, 1), bias, filled({8, 8}, 1)}, activation),
        filled({2, 8}, 0x1p-4F));
    ref::Trace::get().clear();
    const ref::Array exact = ref::variables(biases);
    const ref::Real total = ref::sum(ref::activate(activation, exact, 8), 8, 1)[0];
    std::vector<double> expected = ref::gradient_of(exact, ref::Trace::get().derivatives(total.id));
    expected.resize(8);
    // Float64's own exponential overflows for the gate of -1024.
    expected[6] = 0;
    EXPECT_TRUE(close(slice(bias.grad(), 0, 8), expected, tolerance_of(dtype())));
  }
}

TEST_P(FeedForwardOp, FewRowsWithoutGradients) {
  for (const auto& [rows, width] : {std::pair{1, 22}, {1, 24}, {5, 24}, {16, 136}}) {
    const Tensors x{random({rows, 1040}, dtype()), random({2 * width, 1040}, dtype()),
                    random({2 * width}, dtype()), random({5, width}, dtype())};
    ref::Trace::get().clear();
    const auto exact = [&](size_t i) { return ref::variables(x[i].to_floats()); };
    const ref::Array hidden = ref::swiglu(ref::linear(exact(0), exact(1), exact(2), 1040), width);
    EXPECT_TRUE(close(feed_forward(x[0], {x[1], x[2], x[3]}, Activation::swiglu),
                      ref::values_of(ref::linear(hidden, exact(3), {}, width)),
                      tolerance_of(dtype())));
  }
  EXPECT_EQ(chosen_for("feed_forward").name == "activation inside the matmuls",
            fused() && device().is_cuda());
}

TEST_P(FeedForwardOp, SaysWhereTheActivationRuns) {
  const Tensor x = random({4, 8}, dtype());
  const Tensor weight = random({8, 8}, dtype());
  feed_forward(x, {.up_weight = weight, .down_weight = weight}, Activation::gelu);
  EXPECT_EQ(chosen_for("feed_forward").name, fused() && uses_wgmma()
                                                 ? "activation inside the matmuls"
                                                 : "activation between the matmuls");
  EXPECT_TRUE(
      throws([&] { feed_forward(x, {.up_weight = weight, .down_weight = x}, Activation::swiglu); },
             "weight has shape [4, 8]"));
}

TEST_P(FeedForwardOp, SaysWhyAWidthMissesTheFusedKernels) {
  const Tensor weight = random({12, 12}, dtype());
  feed_forward(random({4, 12}, dtype()), {.up_weight = weight, .down_weight = weight},
               Activation::gelu);
  const Implementation choice = chosen_for("feed_forward");
  EXPECT_EQ(choice.name, "activation between the matmuls");
  EXPECT_EQ(choice.reason.find("multiples of 8") != std::string::npos, fused() && uses_wgmma());
}

HS_SUITE(Tf32Op, OpTest, kGpuOnly);

TEST_P(Tf32Op, IsUsedOnlyWhenAskedFor) {
  HS_NEEDS(Precision::tf32);
  ref::Trace::get().clear();
  const Tensor a = random({128, 128});
  const Tensor b = random({128, 128});
  const auto exact = ref::values_of(
      ref::linear(ref::variables(a.to_floats()), ref::variables(b.to_floats()), {}, 128));
  EXPECT_TRUE(close(linear(a, b), exact, 2e-6));
  const Autocast autocast{context(), Precision::tf32};
  EXPECT_FALSE(close(linear(a, b), exact, 2e-5));
  EXPECT_TRUE(close(linear(a, b), exact, 2e-3));
}

}  // namespace
}  // namespace hs::test
