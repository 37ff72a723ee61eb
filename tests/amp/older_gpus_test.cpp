#include <gmock/gmock.h>

#include "src/tensor/context_state.h"
#include "src/tensor/precision.h"
#include "tests/support/emulation.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

TEST(Precisions, OfTuringAreFp32AndFp16) {
  EXPECT_FALSE(why_gpu_lacks(75, Precision::fp32));
  EXPECT_FALSE(why_gpu_lacks(75, Precision::fp16));
  for (const Precision precision : {Precision::tf32, Precision::bf16}) {
    EXPECT_EQ(
        why_gpu_lacks(75, precision),
        std::string{name_of(precision)} +
            " needs a GPU of compute capability 8.0 or later, and this one has 7.5; use fp16");
    EXPECT_FALSE(why_gpu_lacks(80, precision));
    EXPECT_FALSE(why_unsupported(Context{Device::cpu()}, precision));
  }
}

HS_SUITE(AsTuring, TrainTest, kGpuOnly);

TEST_P(AsTuring, AContextHasThatCardsLimits) {
  const Emulation turing{"75"};
  const Context old = fresh_context();
  const kernels::Cuda gpu = state_of(old).gpu->target(Stream::main);
  EXPECT_EQ(gpu.architecture, 75);
  EXPECT_EQ(gpu.shared_bytes, 64 << 10);
  EXPECT_FALSE(gpu.dependent_launch);
  EXPECT_EQ(best_precision(device()), Precision::fp16);

  const Tensor x = Tensor::full(old, {2, 2}, 3, DType::bf16);
  EXPECT_TRUE(close(add(x, x), {6, 6, 6, 6}, 0));
  EXPECT_TRUE(throws([&] { matmul(x, x); }, "bf16 needs a GPU of compute capability 8.0"));
  EXPECT_TRUE(throws([&] { const Parameters parameters{old, Precision::bf16}; }, "use fp16"));
  EXPECT_TRUE(throws([&] { const Autocast autocast{old, Precision::tf32}; }, "tf32 needs"));
}

TEST_P(AsTuring, ARunScalesItsLossInFp16AndRefusesBf16) {
  const Emulation turing{"75"};
  const std::string command = "train " + small_model() + "--set 'train={steps: 3, out_dir: run}' ";
  EXPECT_EQ(shell(command + "--set amp.precision=bf16"), 2);
  EXPECT_THAT(text("stderr"), HasSubstr("amp.precision is bf16, but bf16 needs a GPU"));

  ASSERT_EQ(shell(command), 0) << text("stderr");
  EXPECT_THAT(text("run/config.yaml"), HasSubstr("precision: fp16"));
  EXPECT_EQ(metrics().at(0).at("loss_scale"), 65536);
}

TEST_P(AsTuring, AnUnknownArchitectureIsRefused) {
  const Emulation volta{"70"};
  EXPECT_TRUE(throws([] { fresh_context(); }, "is \"70\", but must be 75, 80, 86 or 89"));
}

}  // namespace
}  // namespace hs::test
