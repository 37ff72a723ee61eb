// What a program that embeds the library controls: its memory, its kernels, its logs.
#include <gmock/gmock.h>

#include <cstdlib>

#include "kernels/copy.h"
#include "src/tensor/context_state.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

HS_SUITE(Embedded, DeviceTest, kBackends);

TEST_P(Embedded, WrappedMemoryIsSharedAndNotCounted) {
  const Context context = fresh_context();
  const Tensor owner = Tensor::from_floats(context, {4}, {1, 2, 3, 4});
  const int64_t live = context.memory().live_bytes;
  {
    const Tensor wrapped = Tensor::wrap(context, static_cast<float*>(owner.data()) + 1, {2});
    EXPECT_EQ(context.memory().live_bytes, live);
    wrapped.copy_from(scale(wrapped, 10));
  }
  EXPECT_TRUE(close(owner, {1, 20, 30, 4}, 0));
  EXPECT_TRUE(throws([&] { Tensor::wrap(context, nullptr, {2}); }, "wrap: the address is null"));
  if (!device().is_cuda()) return;
  float on_host = 0;
  EXPECT_TRUE(throws([&] { Tensor::wrap(context, &on_host, {}); }, "not in the memory of cuda:0"));
}

TEST_P(Embedded, BackwardNeverWritesToWrappedMemory) {
  const Tensor owner = floats({5});
  const Tensor x = variable(floats({1}));
  const Tensor y = scale(x, 1);
  const Tensor direct = scale(y, 2);
  const Tensor custom = record("custom", {y}, y, [&](const Backward& node) {
    node.accumulate(0, Tensor::wrap(context(), owner.data(), {1}));
  });
  backward(add(direct, custom));
  EXPECT_EQ(x.grad().item(), 7);
  EXPECT_EQ(owner.item(), 5);
}

TEST_P(Embedded, OwnKernelsRunInOrderAndAreCaptured) {
  const Tensor x = floats({1, 2});
  const auto triple_then_add_one = [&] {
    x.copy_from(scale(x, 3));
    context().launch([add_one = kernels::Fill{{x.data(), DType::fp32, true}, 2, 1}](void* stream) {
      if (!stream) run(kernels::Cpu{}, add_one);
      if constexpr (kWithCuda) {
        if (stream) run(kernels::Cuda{static_cast<CUstream_st*>(stream)}, add_one);
      }
    });
  };
  triple_then_add_one();
  const Graph graph{context(), triple_then_add_one};
  EXPECT_TRUE(close(x, {4, 7}, 0));
  graph.replay();
  graph.replay();
  EXPECT_TRUE(close(x, {40, 67}, 0));
}

struct Observed {
  std::vector<std::string> messages;
  std::vector<std::string> warnings;
  std::map<std::string, int> launches;
};

/// Two steps of a one-layer model.
Observed train(Device device, const Kernels& kernels) {
  Observed seen;
  const auto log = [&](LogLevel level, std::string_view message) {
    // A build without oneDNN warns of that, whatever the kernels.
    const bool is_warning = level == LogLevel::warning && !message.starts_with("matmul: Eigen");
    (is_warning ? seen.warnings : seen.messages).emplace_back(message);
  };
  const Context context{device, {.kernels = kernels, .log = log}};
  Parameters parameters{context, best_precision(device)};
  const TinyTransformer model{parameters, {.vocab_size = 8, .dim = 16, .layers = 1, .heads = 2}};
  TrainStep step{FusedAdam{parameters}, [&](const Batch& batch) { return model.loss(batch); }};
  const Tensor ids = Tensor::zeros(context, {2, 128}, DType::int32);
  state_of(context).executor.observe_launches([&](const kernels::Description* next) {
    if (next) ++seen.launches[next->kind];
  });
  for (int i = 0; i < 2; ++i) step({ids, ids});
  step.finish();
  return seen;
}

TEST_P(Embedded, EachChoiceIsLoggedOnce) {
  const Observed fused = train(device(), {});
  EXPECT_THAT(fused.warnings, testing::IsEmpty());
  for (const char* start : {"adam: fused", "layer_norm: fused", "step: one replayed",
                            "attention: ", "matmul: ", "feed_forward: "}) {
    EXPECT_EQ(std::ranges::count_if(fused.messages, testing::Matches(testing::StartsWith(start))),
              1)
        << start;
  }

  EXPECT_EQ(std::ranges::count(fused.messages, "weight gradients: gathered, on wgmma"),
            is_hopper() ? 1 : 0);
  EXPECT_EQ(fused.messages.size(), is_hopper() ? 7 : 6);
}

TEST_P(Embedded, ReferencePathsLaunchNoFusedKernel) {
  Observed fused = train(device(), {});
  EXPECT_EQ(fused.launches["norm"], 6);  // once, into the graph
  EXPECT_EQ(fused.launches["attention"], 2);

  Observed reference = train(device(), Kernels::reference());
  EXPECT_EQ(reference.launches["norm"] + reference.launches["attention"], 0);
  // Both steps are launched, and each has 18 updates in place of one.
  EXPECT_EQ(reference.launches["optimizer"], 2 * (fused.launches["optimizer"] + 17));
  EXPECT_EQ(reference.warnings.size(), is_hopper() ? 5 : 4);
}

TEST_P(Embedded, TheEnvironmentCanForceTheReferencePaths) {
  setenv("HALFSTEP_KERNELS", "reference", 1);
  Observed forced = train(device(), {});
  setenv("HALFSTEP_KERNELS", "refrence", 1);
  EXPECT_TRUE(throws([] { fresh_context(); }, "HALFSTEP_KERNELS is \"refrence\", but must be"));
  unsetenv("HALFSTEP_KERNELS");
  EXPECT_EQ(forced.launches["norm"], 0);
  EXPECT_THAT(forced.warnings,
              testing::AllOf(testing::SizeIs(is_hopper() ? 5 : 4),
                             testing::Each(testing::HasSubstr("HALFSTEP_KERNELS"))));
}

TEST_P(Embedded, WarningsArePrintedUnlessSilenced) {
  const auto printed = [&](const Logger& log) {
    testing::internal::CaptureStderr();
    const Context context{device(), {.kernels = {.norm = KernelChoice::reference}, .log = log}};
    state_of(context).log.note("matmul", "the fastest");
    rms_norm(randn(context, {2, 2}));
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(printed(ContextOptions{}.log),
            "halfstep: rms_norm: composed of plain ops (as configured)\n");
  EXPECT_EQ(printed(nullptr), "");
}

}  // namespace
}  // namespace hs::test
