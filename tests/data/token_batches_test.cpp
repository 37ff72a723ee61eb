#include <algorithm>
#include <numeric>
#include <set>

#include "tests/support/compare.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;

Tokens counting(int32_t size) {
  Ids ids(size);
  std::iota(ids.begin(), ids.end(), 0);
  return Tokens{ids};
}

TEST(Batches, InOrderAreConsecutiveAndWrapRound) {
  TokenBatches batches{
      Context{Device::cpu()}, counting(11), {.batch_size = 2, .seq_len = 3, .shuffle = false}};
  const Batch first = batches.next();
  EXPECT_EQ(first.inputs.shape(), (Shape{2, 3}));
  EXPECT_EQ(first.inputs.to_ints(), (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(first.targets.to_ints(), (Ids{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(batches.next().inputs.to_ints(), (Ids{6, 7, 8, 0, 1, 2}));
}

TEST(Batches, ShuffledHaveANewOrderAndOffsetEachEpoch) {
  const Context context{Device::cpu()};
  const TokenBatchOptions one_epoch{.batch_size = 19, .seq_len = 5, .seed = 1};
  TokenBatches batches{context, counting(100), one_epoch};
  std::set<int32_t> seen;
  std::set<int32_t> offsets;
  for (int epoch = 0; epoch < 50; ++epoch) {
    const Ids targets = batches.next().targets.to_ints();
    EXPECT_EQ(std::set(targets.begin(), targets.end()).size(), targets.size());
    EXPECT_FALSE(std::ranges::is_sorted(targets));
    seen.insert(targets.begin(), targets.end());
    offsets.insert(targets[0] % 5);
  }
  EXPECT_EQ(offsets.size(), 5);
  EXPECT_EQ(seen.size(), 99);
  EXPECT_EQ(TokenBatches(context, counting(100), one_epoch).next().inputs.to_ints(),
            TokenBatches(context, counting(100), one_epoch).next().inputs.to_ints());
}

TEST(Batches, NeedOneWholeSequence) {
  const Context context{Device::cpu()};
  EXPECT_EQ(
      TokenBatches(context, counting(4), {.batch_size = 1, .seq_len = 3}).next().targets.to_ints(),
      (Ids{1, 2, 3}));
  EXPECT_TRUE(throws([&] { TokenBatches(context, counting(3), {.seq_len = 3}); },
                     "takes 4 tokens, but there are 3"));
}

}  // namespace
}  // namespace hs::test
