#include "tests/support/op_test.h"

namespace hs::test {
namespace {

ref::Array reference_losses(const ref::Array& logits, const std::vector<int32_t>& ids,
                            Reduction reduction) {
  if (reduction != Reduction::none)
    return {ref::cross_entropy(logits, ids, reduction == Reduction::mean)};
  const int64_t classes = std::ssize(logits) / std::ssize(ids);
  ref::Array losses;
  for (const int32_t id : ids) {
    const auto row = logits.begin() + std::ssize(losses) * classes;
    losses.push_back(ref::cross_entropy({row, row + classes}, {id}, false));
  }
  return losses;
}

ref::Array quarter_of(const ref::Array& x) {
  return ref::map(x, [](ref::Real value) { return value * 0.25; });
}

class LossTest : public OpTest {
 protected:
  void check_in_chunks(int64_t rows, int32_t classes, int64_t rows_that_fit) {
    std::vector<int32_t> ids = random_ids(rows, classes);
    ids[1] = kIgnoredTarget;
    ids[2] = classes - 1;
    const Tensor targets = Tensor::from_ints(context(), {rows}, ids);
    const int64_t bytes = 1 + rows_that_fit * classes * size_of(dtype());
    for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
      check({{{rows, 8}, {classes, 8}, {classes}},
             [&](const Tensors& x) {
               return Tensors{
                   linear_cross_entropy(scale(x[0], 0.25F), x[1], x[2], targets,
                                        {.reduction = reduction, .max_logit_bytes = bytes})};
             },
             [&](const Arrays& x) {
               return Arrays{
                   reference_losses(ref::linear(quarter_of(x[0]), x[1], x[2], 8), ids, reduction)};
             }});
    }
  }
};

HS_SUITE(LossOp, LossTest, kBackendsAndTypes);

TEST_P(LossOp, CrossEntropy) {
  for (const Shape& shape :
       {Shape{1, 2}, Shape{37, 65}, Shape{1100, 8}, Shape{5, 2000}, Shape{3, 17001}}) {
    std::vector<int32_t> ids = random_ids(shape[0], static_cast<int32_t>(shape[1]));
    for (size_t i = 2; i < ids.size(); i += 3) ids[i] = kIgnoredTarget;
    const Tensor targets = Tensor::from_ints(context(), {shape[0]}, ids);
    for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
      check({{shape},
             [&](const Tensors& x) {
               return Tensors{cross_entropy(x[0], targets, {.reduction = reduction})};
             },
             [&](const Arrays& x) { return Arrays{reference_losses(x[0], ids, reduction)}; }});
    }
  }
}

TEST_P(LossOp, LinearCrossEntropyIsAsIfNothingWerePadded) {
  for (const int32_t classes : {3, 16, 65, 1003}) {
    std::vector<int32_t> ids = random_ids(21, classes);
    ids[4] = kIgnoredTarget;
    ids[5] = classes - 1;
    const Tensor targets = Tensor::from_ints(context(), {3, 7}, ids);
    // Scaled to logits of a model's size; a half type would round larger ones past the tolerance.
    check({{{3, 7, 8}, {classes, 8}, {classes}},
           [&](const Tensors& x) {
             return Tensors{linear_cross_entropy(scale(x[0], 0.25F), x[1], x[2], targets)};
           },
           [&](const Arrays& x) {
             const ref::Array scaled = ref::map(x[0], [](ref::Real value) { return value * 0.25; });
             return Arrays{{ref::cross_entropy(ref::linear(scaled, x[1], x[2], 8), ids, true)}};
           }});
  }
}

TEST_P(LossOp, LinearCrossEntropyInChunks) {
  check_in_chunks(5, 3, 0);
  check_in_chunks(21, 203, 9);
  check_in_chunks(300, 72, 140);
}

TEST_P(LossOp, EachRowsLossOfAFrozenHeadOrOneWithAnAdapter) {
  std::vector<int32_t> ids = random_ids(21, 19);
  ids[4] = kIgnoredTarget;
  const Tensor targets = Tensor::from_ints(context(), {3, 7}, ids);
  const Tensor weight = random({19, 8}, dtype());
  const auto frozen = [&](const ref::Array& x) {
    return ref::linear(quarter_of(x), ref::variables(weight.to_floats()), {}, 8);
  };
  for (const int64_t bytes : {1 << 20, 1500}) {
    const LinearCrossEntropyOptions options{.reduction = Reduction::none, .max_logit_bytes = bytes};
    check({{{3, 7, 8}},
           [&](const Tensors& x) {
             const Tensor losses =
                 linear_cross_entropy(scale(x[0], 0.25F), Weight{weight}, targets, options);
             EXPECT_EQ(losses.shape(), targets.shape());
             EXPECT_EQ(losses.dtype(), DType::fp32);
             return Tensors{losses};
           },
           [&](const Arrays& x) {
             return Arrays{reference_losses(frozen(x[0]), ids, Reduction::none)};
           }});
    check({{{3, 7, 8}, {2, 8}, {19, 2}},
           [&](const Tensors& x) {
             const Weight adapted{.values = weight,
                                  .adapters = {{.a = x[1], .b = x[2], .scale = 0.25F}}};
             return Tensors{linear_cross_entropy(scale(x[0], 0.25F), adapted, targets, options)};
           },
           [&](const Arrays& x) {
             const ref::Array low = quarter_of(ref::linear(quarter_of(x[0]), x[1], {}, 8));
             return Arrays{reference_losses(ref::add(frozen(x[0]), ref::linear(low, x[2], {}, 2)),
                                            ids, Reduction::none)};
           }});
  }
}

// Rows too wide to stay on the chip.
TEST_P(LossOp, ChunksOverLongSums) { check_in_chunks(3, 50257, 2); }

TEST_P(LossOp, ChunksKeepTheLogitsSmallWithAndWithoutGradients) {
  const Context context = fresh_context();
  const Tensor x = randn(context, {2048, 8}, 1, dtype());
  const Tensor weight = variable(randn(context, {4096, 8}, 1, dtype()));
  const Tensor targets = Tensor::from_ints(context, {2048}, random_ids(2048, 4096));
  const auto loss = [&] {
    return linear_cross_entropy(x, weight, {}, targets, {.max_logit_bytes = 1 << 20});
  };
  backward(loss());
  backward(sum(linear_cross_entropy(x, Weight{weight}, targets,
                                    {.reduction = Reduction::none, .max_logit_bytes = 1 << 20})));
  const NoGrad no_grad{context};
  const float in_chunks = loss().item();
  EXPECT_LT(context.memory().peak_bytes, 2048 * 4096 * size_of(dtype()) / 2);
  EXPECT_NEAR(in_chunks, cross_entropy(linear(x, weight), targets).item(), 1e-3);
}

TEST_P(LossOp, PaddingTakesNoProbabilityAndIsNoTarget) {
  const Tensor x = variable(Tensor::full(context(), {1, 1}, 1, dtype()));
  const Tensor weight =
      Tensor::full(context(), {3, 1}, -256, dtype());  // far under the padding's 0
  const auto loss_of = [&](int32_t id) {
    return linear_cross_entropy(x, weight, {}, Tensor::from_ints(context(), {1}, {id}));
  };
  const Tensor loss = loss_of(2);
  EXPECT_TRUE(close(loss, {std::log(3)}, 1e-6));
  backward(loss);
  EXPECT_TRUE(std::isfinite(x.grad().item()));
  EXPECT_TRUE(throws([&] { loss_of(3).item(); }, "target 3 is outside the range 0 to 2"));
}

TEST_P(LossOp, AnyClassCanBeTheIgnoredOne) {
  const Tensor logits = reshape(floats({0, 0, 9, 0}, dtype()), {2, 2});
  const Tensor targets = Tensor::from_ints(context(), {2}, {0, 1});
  EXPECT_TRUE(close(cross_entropy(logits, targets, {.ignored_target = 1}), {M_LN2}, 1e-6));
}

TEST_P(LossOp, NothingCountedGivesZero) {
  const Tensor logits = variable(random({3, 5}, dtype()));
  const Tensor loss = cross_entropy(
      logits, Tensor::from_ints(context(), {3}, std::vector<int32_t>(3, kIgnoredTarget)));
  EXPECT_EQ(loss.item(), 0);
  backward(loss);
  EXPECT_TRUE(close(logits.grad(), std::vector<double>(15), 0));
}

TEST_P(LossOp, LargeLogitsKeepTheirLoss) {
  const Tensor logits = Tensor::full(context(), {1, 4}, 49152, dtype());
  EXPECT_TRUE(
      close(cross_entropy(logits, Tensor::from_ints(context(), {1}, {2})), {2 * M_LN2}, 1e-6));
}

TEST_P(LossOp, ATargetOutOfRangeIsAnErrorAndTheContextGoesOn) {
  const Tensor logits = Tensor::zeros(context(), {1, 4}, dtype());
  const auto loss_of = [&](int32_t id) {
    return cross_entropy(logits, Tensor::from_ints(context(), {1}, {id})).item();
  };
  EXPECT_TRUE(throws([&] { loss_of(4); }, "cross_entropy: target 4 is outside the range 0 to 3"));
  EXPECT_TRUE(throws([&] { loss_of(-1); }, "target -1"));
  EXPECT_NEAR(loss_of(3), 2 * M_LN2, 1e-6);
}

TEST_P(LossOp, MicroBatchesAddUpToTheGradientOfTheirUnion) {
  ref::Trace::get().clear();
  const Tensor logits = variable(random({120, 7}, dtype()));
  std::vector<int32_t> ids = random_ids(120, 7);
  std::fill_n(ids.begin(), 10, kIgnoredTarget);
  const Tensor targets = Tensor::from_ints(context(), {120}, ids);
  for (const auto& [begin, end] : {std::pair{0, 20}, std::pair{20, 120}}) {  // 10 and 100 counted
    const Tensor total = cross_entropy(slice(logits, begin, end), slice(targets, begin, end),
                                       {.reduction = Reduction::sum});
    backward(scale(total, 1.0F / 110));
  }
  const ref::Array exact = ref::variables(logits.to_floats());
  const auto derivatives = ref::Trace::get().derivatives(ref::cross_entropy(exact, ids, true).id);
  EXPECT_TRUE(close(logits.grad(), ref::gradient_of(exact, derivatives), tolerance_of(dtype())));
}

TEST_P(LossOp, MeanSquaredError) {
  check({{{7, 13}, {7, 13}},
         [](const Tensors& x) {
           return Tensors{mse_loss(x[0], x[1]), mse_loss(x[0], x[1], Reduction::sum),
                          mse_loss(x[0], x[1], Reduction::none)};
         },
         [](const Arrays& x) {
           const ref::Array squares =
               ref::zip(x[0], x[1], [](ref::Real a, ref::Real b) { return (a - b) * (a - b); });
           return Arrays{ref::sum(squares, 91, 1, 1.0 / 91), ref::sum(squares, 91, 1), squares};
         }});
  EXPECT_EQ(mse_loss(floats({512}, dtype()), floats({-512}, dtype())).item(), 1 << 20);
}

TEST_P(LossOp, BinaryCrossEntropy) {
  check(
      {{{7, 13}, {7, 13}},
       [](const Tensors& x) { return Tensors{binary_cross_entropy(x[0], x[1], Reduction::none)}; },
       [](const Arrays& x) {
         return Arrays{ref::zip(x[0], x[1], [](ref::Real logit, ref::Real target) {
           return log(1 + exp(logit)) - logit * target;
         })};
       }});
  EXPECT_EQ(binary_cross_entropy(floats({512, -512}, dtype()), floats({0, 0})).item(), 256);
}

}  // namespace
}  // namespace hs::test
