#include "src/nn/initialization.h"

#include "tests/support/fixture.h"

namespace hs::test {
namespace {

HS_SUITE(DeferredInitialization, DeviceTest, kBackends);

TEST_P(DeferredInitialization, GivesTheNumbersOfDrawingAtOnce) {
  const auto numbers = [&](bool deferred) {
    const Context own = fresh_context();
    Parameters parameters{own, precision()};
    const auto build = [&] {
      Scope{parameters}.add_normal("loaded", {5, 3}, 1);
      Scope{parameters}.add_normal("new", {4, 3}, 0.5F);
    };
    const auto load = [&] { parameters.at("loaded").copy_from(Tensor::full(own, {5, 3}, 7)); };
    if (deferred) {
      with_deferred_initialization(parameters, build, load);
    } else {
      build();
      load();
    }
    std::vector<float> all = randn(own, {6}).to_floats();
    append_weights(parameters, all);
    return all;
  };
  EXPECT_TRUE(same_bits(numbers(true), numbers(false)));
}

TEST_P(DeferredInitialization, AWeightCannotBeReadBeforeItHasMemory) {
  Parameters parameters{context(), precision()};
  const auto build = [&] { Scope{parameters}.add_normal("weight", {5, 3}, 1).to_floats(); };
  EXPECT_TRUE(
      throws([&] { with_deferred_initialization(parameters, build, [] {}); }, "no values yet"));
}

}  // namespace
}  // namespace hs::test
