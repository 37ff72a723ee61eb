#include <algorithm>

#include "tests/support/fixture.h"

namespace hs::test {
namespace {

// These make contexts of their own: the fixture's does not use the caching allocator.
HS_SUITE(Allocator, DeviceTest, kBackends);

constexpr int64_t kMebifloat = 1 << 18;

TEST_P(Allocator, CountsLiveAndPeakBytes) {
  const Context context = fresh_context();
  const MemoryStats before = context.memory();
  {
    const Tensor x = Tensor::zeros(context, {kMebifloat});
    const Tensor view = reshape(x, {2, -1});
    EXPECT_EQ(context.memory().live_bytes - before.live_bytes, 1 << 20);
    EXPECT_EQ(context.memory().live_tensors - before.live_tensors, 1);
  }
  EXPECT_EQ(context.memory().live_bytes, before.live_bytes);
  EXPECT_EQ(context.memory().peak_bytes - before.live_bytes, 1 << 20);
  context.reset_peak_memory();
  EXPECT_EQ(context.memory().peak_bytes, before.live_bytes);
}

TEST_P(Allocator, SplitsAndMergesWhatItHasCached) {
  const Context context = fresh_context();
  Tensor::zeros(context, {12 * kMebifloat});
  const int64_t reserved = context.memory().reserved_bytes;
  std::vector<Tensor> thirds(3);
  for (Tensor& third : thirds) third = Tensor::zeros(context, {4 * kMebifloat});
  for (const int i : {0, 2, 1}) thirds[i] = {};
  Tensor::zeros(context, {12 * kMebifloat});
  EXPECT_EQ(context.memory().reserved_bytes, reserved);
}

TEST_P(Allocator, LiveTensorsNeverOverlap) {
  const Context context = fresh_context();
  std::vector<std::pair<Tensor, float>> live(40);
  const std::vector<int32_t> sizes = random_ids(1000, 150000);
  const std::vector<int32_t> slots = random_ids(1000, 40);
  for (size_t i = 0; i < sizes.size(); ++i) {
    auto& [tensor, value] = live[slots[i]];
    if (tensor) {
      ASSERT_EQ(std::ranges::count(tensor.to_floats(), value), tensor.size());
    }
    value = static_cast<float>(i);
    tensor = Tensor::full(context, {sizes[i]}, value);
  }
}

TEST_P(Allocator, OutOfMemoryLeavesTheContextUsable) {
  const Context context = fresh_context();
  EXPECT_TRUE(throws<OutOfMemory>([&] { Tensor::zeros(context, {int64_t{1} << 50}); },
                                  "MiB more are needed"));
  EXPECT_EQ(sum(Tensor::full(context, {3}, 2)).item(), 6);
}

TEST_P(Allocator, ForwardPassesLeakNothing) {
  const Context context = fresh_context();
  Parameters parameters{context, any_half()};
  const TinyTransformer model{
      parameters, {.vocab_size = 8, .dim = 8, .layers = 24, .heads = 1, .norm = NormKind::rmsnorm}};
  const Tensor ids = Tensor::zeros(context, {1, 4}, DType::int32);
  const Autocast autocast{context, any_half()};
  const MemoryStats idle = context.memory();
  model(ids);  // recorded, but never differentiated
  EXPECT_EQ(context.memory().live_tensors, idle.live_tensors);

  const NoGrad no_grad{context};
  Tensor logits = model(ids);
  const MemoryStats first = context.memory();
  EXPECT_EQ(first.live_tensors, idle.live_tensors + 1);
  for (int i = 1; i < 1000; ++i) logits = model(ids);
  EXPECT_EQ(context.memory().live_bytes, first.live_bytes);
  EXPECT_EQ(context.memory().live_tensors, first.live_tensors);
  EXPECT_EQ(context.memory().reserved_bytes, first.reserved_bytes);
}

TEST_P(Allocator, BackwardFreesWhatWasSaved) {
  const Context context = fresh_context();
  const Tensor x = variable(Tensor::zeros(context, {64}));
  const int64_t idle = context.memory().live_tensors;
  const Tensor loss = sum(gelu(gelu(gelu(x))));
  backward(loss);
  EXPECT_EQ(context.memory().live_tensors, idle + 2);  // the loss and the gradient
}

}  // namespace
}  // namespace hs::test
