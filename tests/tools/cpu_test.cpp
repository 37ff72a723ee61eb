// What differs from one processor to another.
#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

HS_SUITE(OnCpu, TrainTest,
         (std::vector<TestTarget>{{Device::cpu(), Precision::fp32},
                                  {Device::cpu(), Precision::bf16}}));

TEST_P(OnCpu, TheSameThreadCountGivesTheSameBits) {
  // Large enough for every kernel to share its work.
  const std::string run = train(
      "--set 'model={dim: 128, layers: 1}' --set 'data={seq_len: 96, val_fraction: 0}' "
      "--set train.steps=2 >&2 && cat run/checkpoints/step-2/*.safetensors | md5sum >>sums; rm -r "
      "run");
  ASSERT_EQ(shell("for i in 1 2; do OMP_NUM_THREADS=3 " + run + "; done; uniq -c sums"), 0);
  EXPECT_THAT(text("stdout"), testing::MatchesRegex(" *2 [0-9a-f]+ +-\n")) << text("stderr");
}

TEST_P(OnCpu, TheLogAndDoctorSayWhenBf16IsWidened) {
  ASSERT_EQ(shell("export ONEDNN_MAX_CPU_ISA=AVX2; " + train("--set train.steps=1 >&2") +
                  " && halfstep doctor --device cpu --json >doctor.json"),
            0)
      << text("stderr");
  const Json cpu = Json::parse(text("doctor.json")).at("cpu");
  EXPECT_EQ(cpu.at("multiplies_bf16"), false);
  const bool has_onednn = cpu.at("library").get<std::string>().starts_with("oneDNN");
  const std::string products = cpu.at("fp32_matmul");
  EXPECT_THAT(products, HasSubstr(has_onednn ? "oneDNN, fp32" : "Eigen, fp32"));
  EXPECT_THAT(text("stderr"), HasSubstr("matmul: " + products));
  EXPECT_EQ(text("stderr").find("has no bf16 instructions") != std::string::npos,
            has_onednn && precision() == Precision::bf16);
}

}  // namespace
}  // namespace hs::test
