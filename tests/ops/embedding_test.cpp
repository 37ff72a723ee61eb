#include "tests/support/op_test.h"

namespace hs::test {
namespace {

HS_SUITE(EmbeddingOp, OpTest, kBackendsAndTypes);

TEST_P(EmbeddingOp, MatchesTheReference) {
  struct Sizes {
    int32_t rows;
    int64_t width;
    int64_t count;
  };
  // Rows that no id names, ids repeated hundreds of times, and more ids than one block sorts.
  for (const Sizes s :
       {Sizes{1, 1, 1}, {101, 13, 35}, {3, 264, 700}, {16, 1031, 9}, {300, 8, 20001}}) {
    const std::vector<int32_t> ids = random_ids(s.count, s.rows);
    const Tensor on_device = Tensor::from_ints(context(), {1, s.count}, ids);
    check({{{s.rows, s.width}},
           [&](const Tensors& x) { return Tensors{embedding(on_device, x[0])}; },
           [&](const Arrays& x) { return Arrays{ref::embedding(ids, x[0], s.width)}; }});
  }
}

TEST_P(EmbeddingOp, AddsPositionsToEachSequence) {
  for (const int64_t width : {13, 1032}) {
    for (const int64_t batch : {1, 3}) {
      const std::vector<int32_t> ids = random_ids(batch * 7, 11);
      std::vector<int32_t> places(ids.size());
      for (size_t i = 0; i < ids.size(); ++i) places[i] = static_cast<int32_t>(i % 7);
      const Tensor on_device = Tensor::from_ints(context(), {batch, 7}, ids);
      const auto expected = [&](const Arrays& x) {
        auto sums = ref::embedding(ids, x[0], width);
        const auto positions = ref::embedding(places, x[1], width);
        for (size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + positions[i];
        return Arrays{sums};
      };
      check({{{{11, width}}, {{7, width}}},
             [&](const Tensors& x) { return Tensors{embedding(on_device, x[0], x[1])}; },
             expected});
    }
  }
}

TEST_P(EmbeddingOp, AnIdOutOfRangeIsAnErrorAndTouchesNothing) {
  const Tensor table = variable(random({4, 2}, dtype()));
  const Tensor y = embedding(Tensor::from_ints(context(), {3}, {1, 4, 1}), table);
  backward(y, Tensor::full(context(), y.shape(), 1));
  EXPECT_TRUE(
      throws([&] { context().synchronize(); }, "embedding: id 4 is outside the range 0 to 3"));
  EXPECT_TRUE(close(table.grad(), {0, 0, 2, 2, 0, 0, 0, 0}, 0));
  EXPECT_TRUE(std::isnan(y.to_floats()[2]));
}

TEST_P(EmbeddingOp, NoIdsGiveAZeroGradient) {
  const Tensor table = variable(random({4, 2}, dtype()));
  backward(sum(embedding(Tensor::from_ints(context(), {0}, {}), table)));
  EXPECT_TRUE(close(table.grad(), std::vector<double>(8), 0));
}

}  // namespace
}  // namespace hs::test
