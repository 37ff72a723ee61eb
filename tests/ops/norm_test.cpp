#include "tests/support/op_test.h"

namespace hs::test {
namespace {

HS_SUITE(NormOp, OpTest, both_implementations());

// Large enough to matter, so that a kernel which misplaces it fails.
constexpr float kEps = 0.25F;
constexpr NormOptions kOptions{.eps = kEps};

const std::vector<Shape> kNormShapes{{5, 1},    {9, 3},     {3, 7, 46}, {19, 256},
                                     {5, 769},  {3, 1600},  {3, 3584},  {2, 8192},
                                     {2, 8195}, {3, 16384}, {65537, 8}};

OpCase layer_norm_case(const Shape& shape) {
  const int64_t width = shape.back();
  return {{shape, {width}, {width}},
          [](const Tensors& x) { return Tensors{layer_norm(x[0], x[1], x[2], kOptions)}; },
          [=](const Arrays& x) { return Arrays{ref::norm(x[0], x[1], x[2], width, true, kEps)}; },
          width == 1 ? 1e-6 : 0};
}

TEST_P(NormOp, LayerNorm) {
  for (const Shape& shape : kNormShapes) check(layer_norm_case(shape));
}

TEST_P(NormOp, MoreWideRowsThanBlocks) { check(layer_norm_case({141, 8200})); }

TEST_P(NormOp, WideRowsReuseTheirStages) { check(layer_norm_case({270, 4104})); }

// More than a GPU takes at one pack for each thread, and several turns for each block in backward.
TEST_P(NormOp, ManyRows) { check(layer_norm_case({13001, 136})); }

TEST_P(NormOp, RmsNorm) {
  for (const Shape& shape : kNormShapes) {
    const int64_t width = shape.back();
    check({{shape, {width}},
           [](const Tensors& x) { return Tensors{rms_norm(x[0], x[1], kOptions)}; },
           [=](const Arrays& x) { return Arrays{ref::norm(x[0], x[1], {}, width, false, kEps)}; }});
  }
}

TEST_P(NormOp, AZeroCenteredWeightIsTheGainLessOne) {
  const NormOptions options{.eps = kEps, .zero_centered = true};
  for (const Shape& shape : {Shape{9, 3}, Shape{5, 769}, Shape{2, 8195}, Shape{13001, 136}}) {
    const int64_t width = shape.back();
    check({{shape, {width}},
           [&](const Tensors& x) { return Tensors{rms_norm(x[0], x[1], options)}; },
           [=](const Arrays& x) {
             const ref::Array gains = ref::map(x[1], [](ref::Real weight) { return weight + 1; });
             return Arrays{ref::norm(x[0], gains, {}, width, false, kEps)};
           }});
  }
}

TEST_P(NormOp, WithTheResidualAdd) {
  for (const Shape& shape :
       {Shape{9, 3}, Shape{19, 256}, Shape{5, 769}, Shape{3, 2056}, Shape{2, 8195}}) {
    const int64_t width = shape.back();
    for (const bool centered : {true, false}) {
      check({{shape, shape, {width}},
             [=](const Tensors& x) {
               const Residual y = centered ? add_layer_norm(x[0], x[1], x[2], {}, kOptions)
                                           : add_rms_norm(x[0], x[1], x[2], kOptions);
               return Tensors{y.sum, y.normalized};
             },
             [=](const Arrays& x) {
               const ref::Array sum = ref::add(x[0], x[1]);
               return Arrays{sum, ref::norm(sum, x[2], {}, width, centered, kEps)};
             }});
    }
  }
}

TEST_P(NormOp, DropoutOnTheBranchIsThatOfTheOp) {
  constexpr NormOptions kDropping{.eps = kEps, .branch_dropout = 0.25F};
  for (const Shape& shape : {Shape{9, 3}, Shape{19, 256}, Shape{5, 769}, Shape{3, 776},
                             Shape{3, 2056}, Shape{2, 8195}}) {
    context().set_seed(0);
    const std::vector<float> mask = dropout(Tensor::full(context(), shape, 1), 0.25F).to_floats();
    const auto dropped_sum = [&](const Arrays& x) {
      return ref::add(x[0], ref::zip(x[1], ref::variables(mask), std::multiplies{}));
    };
    check({{shape, shape},
           [&](const Tensors& x) {
             const Residual y = add_layer_norm(x[0], x[1], {}, {}, kDropping);
             return Tensors{y.sum, y.normalized};
           },
           [&](const Arrays& x) {
             return Arrays{dropped_sum(x), ref::norm(dropped_sum(x), {}, {}, shape[1], true, kEps)};
           }});
    check({{shape, shape},
           [&](const Tensors& x) { return Tensors{add_rms_norm(x[0], x[1], {}, kDropping).sum}; },
           [&](const Arrays& x) { return Arrays{dropped_sum(x)}; }});
  }
}

TEST_P(NormOp, AnFp32StreamWithHalfBranches) {
  for (const Shape& shape : {Shape{3100, 40}, Shape{7, 776}, Shape{3, 4104}}) {
    const int64_t width = shape[1];
    check({{shape, shape, {width}, {width}},
           [&](const Tensors& x) {
             const auto wide = [&](size_t i) { return cast(x[i], DType::fp32); };
             const Autocast autocast{context(), precision()};
             const Residual y = add_layer_norm(wide(0), x[1], wide(2), wide(3),
                                               {.eps = kEps, .feeds_matmul = true});
             return Tensors{y.sum, y.normalized};
           },
           [=](const Arrays& x) {
             const ref::Array sum = ref::add(x[0], x[1]);
             return Arrays{sum, ref::norm(sum, x[2], x[3], width, true, kEps)};
           }});
  }
}

TEST_P(NormOp, APostNormGivesItsResultInBothTypes) {
  // Each is a set of the outputs that are used: the sum, the result and its copy for matmuls.
  for (const std::vector<size_t>& used : {std::vector<size_t>{1, 2}, {1}, {2}, {0, 1, 2}}) {
    const auto chosen = [&]<class T>(const std::vector<T>& all) {
      std::vector<T> some;
      some.reserve(used.size());
      for (const size_t i : used) some.push_back(all[i]);
      return some;
    };
    for (const int64_t width : {40, 45}) {
      check({{{9, width}, {9, width}, {width}},
             [&](const Tensors& x) {
               const Autocast autocast{context(), precision()};
               const Residual y = add_layer_norm(cast(x[0], DType::fp32), x[1], x[2], {},
                                                 {.eps = kEps, .also_for_matmul = true});
               EXPECT_EQ(y.normalized.dtype(), DType::fp32);
               EXPECT_EQ(y.normalized_for_matmul.dtype(), dtype());
               return chosen(Tensors{y.sum, y.normalized, y.normalized_for_matmul});
             },
             [&](const Arrays& x) {
               const ref::Array sum = ref::add(x[0], x[1]);
               const ref::Array y = ref::norm(sum, x[2], {}, width, true, kEps);
               return chosen(Arrays{sum, y, y});
             }});
    }
  }
}

TEST_P(NormOp, OnlyOneOfTheTwoOutputsUsed) {
  check({{{4, 9}, {4, 9}},
         [](const Tensors& x) { return Tensors{add_layer_norm(x[0], x[1]).sum}; },
         [](const Arrays& x) { return Arrays{ref::add(x[0], x[1])}; }});
  check({{{4, 9}},
         [](const Tensors& x) {
           return Tensors{add_layer_norm(x[0], x[0], {}, {}, kOptions).normalized};
         },
         [](const Arrays& x) {
           return Arrays{ref::norm(ref::add(x[0], x[0]), {}, {}, 9, true, kEps)};
         }});
}

TEST_P(NormOp, AbsentWeightOrBias) {
  check({{{5, 46}, {46}},
         [](const Tensors& x) {
           return Tensors{layer_norm(x[0], x[1], {}, kOptions),
                          layer_norm(x[0], {}, x[1], kOptions), rms_norm(x[0], {}, kOptions)};
         },
         [](const Arrays& x) {
           return Arrays{ref::norm(x[0], x[1], {}, 46, true, kEps),
                         ref::norm(x[0], {}, x[1], 46, true, kEps),
                         ref::norm(x[0], {}, {}, 46, false, kEps)};
         }});
}

TEST_P(NormOp, SquaresDoNotOverflowAHalf) {
  const Tensor y = rms_norm(Tensor::full(context(), {1024}, 300, dtype()));
  EXPECT_TRUE(close(y, std::vector<double>(1024, 1), 1e-6));
}

TEST_P(NormOp, TheLastRowCountsInTheBiasGradient) {
  const Tensor bias = variable(Tensor::zeros(context(), {32}));
  backward(layer_norm(random({1025, 32}, dtype()), {}, bias),
           Tensor::full(context(), {1025, 32}, 1));
  EXPECT_TRUE(close(bias.grad(), std::vector<double>(32, 1025), 0));
}

TEST_P(NormOp, EmptyInputGivesEmptyOutputAndZeroGradients) {
  const Tensor x = variable(Tensor::zeros(context(), {0, 2100}, dtype()));
  const Tensor weight = variable(random({2100}));
  const Tensor bias = variable(random({2100}));
  const Tensor y = rms_norm(layer_norm(x, weight, bias), weight);
  EXPECT_EQ(y.shape(), x.shape());
  backward(sum(y));
  EXPECT_EQ(x.grad().shape(), x.shape());
  EXPECT_TRUE(close(weight.grad(), std::vector<double>(2100), 0));
  EXPECT_TRUE(close(bias.grad(), std::vector<double>(2100), 0));
}

HS_SUITE(NormValuesOp, OpTest, kBackends);

TEST_P(NormValuesOp, ALargeMeanDoesNotCancel) {
  EXPECT_TRUE(close(layer_norm(floats({40000, 40001, 40002, 40003})),
                    {-1.341635, -0.447212, 0.447212, 1.341635}, 1e-6));
}

TEST_P(NormValuesOp, AZeroGainHasAGradient) {
  const Tensor weight = variable(floats({1, 0, 1, 1}));
  backward(sum(rms_norm(floats({1, 2, 3, 4}), weight)));
  EXPECT_TRUE(close(weight.grad(), {0.365148, 0.730296, 1.095444, 1.460593}, 1e-6));
}

TEST_P(NormValuesOp, AZeroGainHasAGradientWhereOnlyTheResultIsKept) {
  HS_NEEDS(Precision::bf16);
  const Autocast autocast{context(), Precision::bf16};
  for (const bool zero_centered : {false, true}) {
    const Tensor weight =
        variable(zero_centered ? floats({0, -1, 0, 2}) : floats({1, 0, 1, 1e-30F}));
    backward(sum(rms_norm(floats({1, 2, 3, 4}), weight,
                          {.feeds_matmul = true, .zero_centered = zero_centered})));
    EXPECT_TRUE(close(weight.grad(), {0.365148, 0.730296, 1.095444, 1.460593}, 0x1p-8));
  }
}

TEST_P(NormValuesOp, TheInputMayBeItsOwnOutputGradient) {
  const Tensor values = floats({1, 0, 0, 0});
  const Tensor x = variable(values);
  backward(rms_norm(x, {}, {.eps = 1e-4F}), values);
  EXPECT_TRUE(close(x.grad(), {0.00079952, 0, 0, 0}, 1e-3));
  EXPECT_TRUE(close(values, {1, 0, 0, 0}, 0));
}

}  // namespace
}  // namespace hs::test
