#include "kernels/divisor.h"

#include <gtest/gtest.h>

#include <random>

namespace hs::test {
namespace {

TEST(Divisor, GivesTheQuotientAndTheRemainderOfAnyInts) {
  std::mt19937 generator{0};
  const auto of_any_size = [&] { return static_cast<int>(generator() >> (1 + generator() % 31)); };
  std::vector<int> values{INT32_MAX};
  for (int bit = 0; bit < 31; ++bit) values.insert(values.end(), {1 << bit, (1 << bit) + 1});
  for (int i = 0; i < 2000; ++i) values.push_back(std::max(1, of_any_size()));
  for (const int value : values) {
    const kernels::Divisor divisor{value};
    const int last_multiple = INT32_MAX / value * value;
    for (const int dividend :
         {0, value - 1, value, of_any_size(), last_multiple - 1, last_multiple, INT32_MAX}) {
      ASSERT_EQ(dividend / divisor, dividend / value) << dividend << " by " << value;
      ASSERT_EQ(dividend % divisor, dividend % value) << dividend << " by " << value;
    }
  }
}

}  // namespace
}  // namespace hs::test
