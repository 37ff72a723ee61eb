#include <numeric>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

using ref::Index;
using Ints = std::vector<int32_t>;

ref::Array sliced(const ref::Array& x, const Shape& shape, size_t axis, int64_t begin,
                  int64_t end) {
  Shape part = shape;
  part[axis] = end - begin;
  return ref::pick(x, shape, part, [&](Index index) {
    index[axis] += begin;
    return index;
  });
}

HS_SUITE(RearrangeOp, OpTest, kBackendsAndTypes);

TEST_P(RearrangeOp, Permute) {
  const Shape shape{2, 3, 1, 5, 16};
  for (const std::vector<int>& axes :
       {std::vector{4, 0, 3, 2, 1}, {1, 0, 3, 2, 4}, {3, 4, 0, 1, 2}}) {
    Shape result;
    for (const int axis : axes) result.push_back(shape[axis]);
    const auto source = [&](const Index& index) {
      Index from(index.size());
      for (size_t i = 0; i < index.size(); ++i) from[axes[i]] = index[i];
      return from;
    };
    check({{shape},
           [&](const Tensors& x) { return Tensors{permute(x[0], axes)}; },
           [&](const Arrays& x) { return Arrays{ref::pick(x[0], shape, result, source)}; }});
    EXPECT_EQ(permute(random(shape), axes).shape(), result);
  }
}

TEST_P(RearrangeOp, BroadcastTo) {
  check({{{3, 1, 9}},
         [](const Tensors& x) { return Tensors{broadcast_to(x[0], {2, 3, 4, 9})}; },
         [](const Arrays& x) { return Arrays{ref::broadcast(x[0], {3, 1, 9}, {2, 3, 4, 9})}; }});
}

TEST_P(RearrangeOp, SliceAndSplitAlongEachAxis) {
  const Shape shape{6, 7, 24};
  for (const int axis : {0, 1, 2}) {
    check({{shape},
           [&](const Tensors& x) { return Tensors{slice_axis(x[0], axis - 3, 2, 3)}; },
           [&](const Arrays& x) { return Arrays{sliced(x[0], shape, axis, 2, 3)}; }});
    check({{shape},
           [&](const Tensors& x) { return split(x[0], {1, 3, shape[axis] - 4}, axis); },
           [&](const Arrays& x) {
             return Arrays{sliced(x[0], shape, axis, 0, 1), sliced(x[0], shape, axis, 1, 4),
                           sliced(x[0], shape, axis, 4, shape[axis])};
           }});
  }
}

TEST_P(RearrangeOp, ConcatAlongEachAxis) {
  for (const int axis : {0, 1, 2}) {
    Shape first{3, 4, 11};
    Shape second = first;
    second[axis] = 1;
    const int64_t run =
        std::accumulate(first.begin() + axis, first.end(), int64_t{1}, std::multiplies<>{});
    const int64_t short_run = run / first[axis];
    check({{first, second},
           [&](const Tensors& x) { return Tensors{concat({x[0], x[1], x[0]}, axis)}; },
           [&](const Arrays& x) {
             ref::Array y;
             for (int64_t outer = 0; outer < std::ssize(x[0]) / run; ++outer) {
               std::copy_n(x[0].begin() + outer * run, run, std::back_inserter(y));
               std::copy_n(x[1].begin() + outer * short_run, short_run, std::back_inserter(y));
               std::copy_n(x[0].begin() + outer * run, run, std::back_inserter(y));
             }
             return Arrays{y};
           }});
  }
}

TEST_P(RearrangeOp, GatherWithRepeats) {
  const Shape shape{4, 6, 5};
  for (const int axis : {0, 1, 2}) {
    Shape picked = shape;
    picked[axis] = 9;
    const Ints ids =
        random_ids(picked[0] * picked[1] * picked[2], static_cast<int32_t>(shape[axis]));
    const Tensor indices = Tensor::from_ints(context(), picked, ids);
    const auto source = [&](Index index) {
      index[axis] = ids[(index[0] * picked[1] + index[1]) * picked[2] + index[2]];
      return index;
    };
    check({{shape},
           [&](const Tensors& x) { return Tensors{gather(x[0], axis, indices)}; },
           [&](const Arrays& x) { return Arrays{ref::pick(x[0], shape, picked, source)}; }});
  }
}

HS_SUITE(RearrangeValues, DeviceTest, kBackends);

TEST_P(RearrangeValues, KeepEveryBitOfAnInteger) {
  // As floats, these would be a NaN, a signalling NaN and a denormal.
  const Ints values{-1, 0x7F800001, 1, INT32_MIN, 5, 16777217};
  const Tensor x = Tensor::from_ints(context(), {2, 3}, values);
  EXPECT_EQ(transpose(x, 0, 1).to_ints(), (Ints{-1, INT32_MIN, 0x7F800001, 5, 1, 16777217}));
  EXPECT_EQ(concat(split(x, {1, 0, 2}, 1), 1).to_ints(), values);
  EXPECT_EQ(gather(x, 1, Tensor::from_ints(context(), {2, 1}, {1, 2})).to_ints(),
            (Ints{0x7F800001, 16777217}));
  EXPECT_EQ(broadcast_to(slice_axis(x, 1, 1, 2), {2, 2}).to_ints(),
            (Ints{0x7F800001, 0x7F800001, 5, 5}));
}

TEST_P(RearrangeValues, AnIndexOutOfRangeIsAnError) {
  const Tensor x = random({2, 3});
  for (const int32_t index : {3, -1}) {
    EXPECT_TRUE(
        throws([&] { gather(x, 1, Tensor::from_ints(context(), {2, 1}, {0, index})).to_floats(); },
               "gather: index " + std::to_string(index) + " is outside the range 0 to 2"));
  }
}

TEST_P(RearrangeValues, BadArgumentsAreNamed) {
  const Tensor x = random({2, 3});
  const Tensor ids = Tensor::zeros(context(), {1, 3}, DType::int32);
  EXPECT_TRUE(throws([&] { permute(x, {0, 0}); }, "must name each axis of shape [2, 3] once"));
  EXPECT_TRUE(throws([&] { slice_axis(x, 1, 2, 4); }, "2 to 4 is not within axis 1"));
  EXPECT_TRUE(throws([&] { split(x, {1, 1}, 1); }, "must add up to 3"));
  EXPECT_TRUE(throws([&] { concat({}); }, "needs at least one tensor"));
  EXPECT_TRUE(throws([&] { concat({x, random({2, 4})}); }, "may differ only along axis 0"));
  EXPECT_TRUE(throws([&] { concat({x, ids}); }, "concat: needs floating-point inputs"));
  EXPECT_TRUE(throws([&] { gather(x, 1, ids); }, "indices has shape [1, 3]"));
  EXPECT_TRUE(throws([&] { broadcast_to(x, {3}); }, "does not broadcast to [3]"));
  EXPECT_TRUE(throws([&] { gather(random({2, 0}), 1, reshape(slice_axis(ids, 1, 0, 2), {2, 1})); },
                     "gather: axis 1 of shape [2, 0] is empty"));
}

}  // namespace
}  // namespace hs::test
