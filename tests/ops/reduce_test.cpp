#include "tests/support/op_test.h"

namespace hs::test {
namespace {

HS_SUITE(ReduceOp, OpTest, kBackendsAndTypes);

OpCase along(const Shape& shape, int axis, int64_t length, int64_t inner) {
  return {{shape},
          [=](const Tensors& x) { return Tensors{sum(x[0], axis), mean(x[0], axis)}; },
          [=](const Arrays& x) {
            return Arrays{ref::sum(x[0], length, inner),
                          ref::sum(x[0], length, inner, 1 / static_cast<double>(length))};
          }};
}

TEST_P(ReduceOp, SumOfEverything) {
  for (const int64_t size : {1, 77, 4099, 140001}) {
    check({{{size}},
           [](const Tensors& x) { return Tensors{sum(x[0])}; },
           [=](const Arrays& x) { return Arrays{ref::sum(x[0], size, 1)}; }});
  }
}

TEST_P(ReduceOp, MeanOfEverything) {
  check({{{7, 13}},
         [](const Tensors& x) { return Tensors{mean(x[0])}; },
         [](const Arrays& x) { return Arrays{ref::sum(x[0], 91, 1, 1.0 / 91)}; }});
}

TEST_P(ReduceOp, AlongAnAxis) {
  check(along({3, 5, 7}, 0, 3, 35));
  check(along({3, 5, 7}, 1, 5, 7));
  check(along({3, 5, 7}, -1, 7, 1));
  check(along({2, 1031, 72}, 1, 1031, 72));
  check(along({5, 2051}, 1, 2051, 1));
}

TEST_P(ReduceOp, AccumulatesInFp32) {
  // In a half type, a running sum of ones stops growing at 2048 or 256.
  EXPECT_EQ(sum(Tensor::full(context(), {32768}, 1, dtype())).item(), 32768);
  EXPECT_EQ(sum(Tensor::zeros(context(), {0}, dtype())).item(), 0);
}

TEST_P(ReduceOp, Softmax) {
  for (const Shape& shape : {Shape{4, 1}, Shape{3, 5, 7}, Shape{9, 1031}, Shape{2, 17001}}) {
    check({{shape},
           [](const Tensors& x) { return Tensors{softmax(scale(x[0], 4))}; },
           [&](const Arrays& x) {
             return Arrays{
                 ref::softmax(ref::map(x[0], [](ref::Real v) { return 4 * v; }), shape.back())};
           }});
  }
}

TEST_P(ReduceOp, SoftmaxOfExtremes) {
  EXPECT_TRUE(close(softmax(floats({-INFINITY, 49152, 0, 49152}, dtype())), {0, 0.5, 0, 0.5}, 0));
}

}  // namespace
}  // namespace hs::test
