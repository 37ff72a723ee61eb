#include <gtest/gtest.h>

#include "kernels/fused_matmul.h"
#include "kernels/table.h"

namespace hs::kernels {
namespace {

struct Rows {
  int width;
};

Refusal unless_even(const Cuda& /*cuda*/, const Rows& rows) {
  return rows.width % 2 == 0 ? std::nullopt : Refusal{"it is odd"};
}

Refusal unless_short(const Cuda& /*cuda*/, const Rows& rows) {
  return rows.width < 10 ? std::nullopt : Refusal{rows.width < 100 ? "" : "it is long"};
}

constexpr Kernel<Rows> kNewest{"newest", Generation::hopper, unless_short, {}};
constexpr Kernel<Rows> kPaired{"paired", Generation::any, unless_even, {}};

auto kernels_for(const Rows& /*rows*/) { return std::array{&kNewest, &kPaired, &kPaired}; }

std::string choice_for(int architecture, int width) {
  const auto [kernel, reason] = choose(Cuda{.architecture = architecture}, Rows{width});
  return (kernel ? kernel->name : "none") + (": " + reason);
}

TEST(KernelTable, GivesTheFirstEntryThatAcceptsAndEachReasonOnce) {
  EXPECT_EQ(choice_for(90, 4), "newest: ");
  EXPECT_EQ(choice_for(90, 40), "paired: ");
  EXPECT_EQ(choice_for(90, 400), "paired: it is long");
  EXPECT_EQ(choice_for(90, 401), "none: it is long; it is odd");
}

TEST(KernelTable, PassesOverAnotherGenerationWithoutAWarning) {
  EXPECT_EQ(choice_for(80, 4), "paired: ");
  EXPECT_EQ(choice_for(100, 400), "paired: ");
}

TEST(KernelTable, AFusedMatmulCountsItsProductAndItsUpdate) {
  AdaptedMatmul product{};
  product.shape = {.m = 3, .n = 5, .k = 7};
  product.update.rank = 2;
  for (const Description& description :
       {describe(ActivatedLinear{.product = product}), describe(QkvLinear{.product = product})}) {
    EXPECT_STREQ(description.kind, "matmul");
    EXPECT_EQ(description.flops, 2 * 3 * 5 * (7 + 2));
  }
}

}  // namespace
}  // namespace hs::kernels
