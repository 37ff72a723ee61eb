#include <algorithm>

#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Ints = std::vector<int32_t>;

const Dataset kNumbers{10, [](const Context& context, std::span<const int64_t> indices) {
                         return Batch{Tensor::from_ints(context, {std::ssize(indices)},
                                                        {indices.begin(), indices.end()})};
                       }};

Ints take(DatasetBatches& batches, int count) {
  Ints all;
  for (int i = 0; i < count; ++i)
    std::ranges::copy(batches.next().inputs.to_ints(), std::back_inserter(all));
  return all;
}

TEST(DatasetBatches, GiveEachExampleOnceAnEpochInANewOrder) {
  const Context context{Device::cpu()};
  DatasetBatches batches{context, kNumbers, {.batch_size = 4}};
  const Ints seen = take(batches, 5);
  const Ints each = arange(context, 10).to_ints();
  EXPECT_TRUE(std::ranges::is_permutation(std::span{seen}.first(10), each));
  EXPECT_TRUE(std::ranges::is_permutation(std::span{seen}.last(10), each));
  EXPECT_FALSE(std::ranges::equal(std::span{seen}.first(10), std::span{seen}.last(10)));

  DatasetBatches resumed{context, kNumbers, {.batch_size = 3}};
  resumed.seek(8);
  EXPECT_TRUE(std::ranges::equal(take(resumed, 4), std::span{seen}.last(12)));
  EXPECT_EQ(resumed.position(), batches.position());

  DatasetBatches in_order{context, kNumbers, {.batch_size = 6, .shuffle = false}};
  EXPECT_EQ(take(in_order, 2), (Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1}));
  EXPECT_TRUE(throws([&] { DatasetBatches(context, {}); }, "at least one example"));
}

}  // namespace
}  // namespace hs::test
