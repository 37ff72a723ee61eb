// The verdict from measurements that the test dictates, so that nothing here depends on a clock.
#include "run/diagnostics/compare.h"

#include <gmock/gmock.h>

#include "run/diagnostics/kernel_checks.h"

namespace hs::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

/// Times in milliseconds.
ProfiledMeasurement measured(Precision precision, double step, double matmul, double norm) {
  ProfiledMeasurement row;
  row.variant = {std::string{name_of(precision)}, precision};
  row.step = timing_of({step * 1e-3, step * 0.99e-3, step * 1.01e-3, step * 1e-3, step * 1e-3});
  row.profile.launches = {{{"matmul", 1e9}, matmul * 1e-3}, {{"norm"}, norm * 1e-3}};
  return row;
}

Verdict verdict_for(const ProfiledMeasurement& half,
                    const Config& config = {.device = Device::cuda()}) {
  const ProfiledMeasurement fp32 = measured(Precision::fp32, 10, 8, 2);
  return judge(config, {fp32, half}, fp32, half);
}

TEST(Verdicts, TheLargestShareIsTheBound) {
  const Verdict matmul = verdict_for(measured(Precision::bf16, 5, 3, 1));
  EXPECT_EQ(matmul.bound, Bound::matmul);
  EXPECT_DOUBLE_EQ(matmul.matmul_share, 0.6);
  EXPECT_THAT(matmul.findings[0],
              HasSubstr("AMP is faster here: bf16 runs at 2.00x the speed of fp32."));

  const Verdict memory = verdict_for(measured(Precision::bf16, 5, 1, 3));
  EXPECT_EQ(memory.bound, Bound::memory);
  EXPECT_THAT(memory.findings, Contains(HasSubstr("norm costs most, 3.000 ms")));

  const Verdict launch = verdict_for(measured(Precision::bf16, 10, 1, 1),
                                     {.device = Device::cuda(), .kernels = {.graph = false}});
  EXPECT_EQ(launch.bound, Bound::launch);
  EXPECT_THAT(
      launch.findings[0],
      HasSubstr("not faster here: bf16 runs at 1.00x the speed of fp32 (within the spread)"));
  EXPECT_THAT(launch.findings, Contains(HasSubstr("kernels.graph=true")));
}

std::string headline_for(std::vector<double> fp32_blocks, std::vector<double> half_blocks) {
  ProfiledMeasurement fp32 = measured(Precision::fp32, 10, 8, 2);
  ProfiledMeasurement half = measured(Precision::bf16, 10, 8, 2);
  fp32.step = timing_of(std::move(fp32_blocks));
  half.step = timing_of(std::move(half_blocks));
  return judge({.device = Device::cuda()}, {fp32, half}, fp32, half).findings[0];
}

TEST(Verdicts, AMachineThatSlowsDownNeitherHidesAGainNorMakesOne) {
  EXPECT_THAT(headline_for({10, 10, 30, 30, 30}, {8, 8, 24, 24, 90}),
              HasSubstr("AMP is faster here: bf16 runs at 1.25x the speed of fp32."));
  // The medians alone are 30 and 10.
  EXPECT_THAT(
      headline_for({10, 10, 30, 30, 30}, {10, 10, 10, 30, 30}),
      HasSubstr("not faster here: bf16 runs at 1.00x the speed of fp32 (within the spread)"));
}

TEST(Turns, GoBackAndForthAndMakeAgainWhatDoesNotFit) {
  for (const bool fit : {true, false}) {
    std::string events;  // a capital for each making
    const auto maker = [&](char made, char sampled) {
      return [&events, made, sampled]() -> Contender {
        events += made;
        return [&events, sampled] { events += sampled; };
      };
    };
    take_turns({maker('A', 'a'), maker('B', 'b')}, 3, fit);
    EXPECT_EQ(events, fit ? "AaBbbaab" : "AaBbBbAaAaBb");
  }
}

TEST(Verdicts, OverlappingKernelsLeaveNoLaunchShare) {
  EXPECT_EQ(verdict_for(measured(Precision::bf16, 3, 3, 1)).launch_share, 0);
}

TEST(Verdicts, ASizeThatMissesTheTensorCoresIsNamed) {
  ProfiledMeasurement half = measured(Precision::fp16, 5, 1, 1);
  const Config config{.device = Device::cuda(), .model = {.mlp_dim = 50257}};
  EXPECT_THAT(verdict_for(half, config).findings, Not(Contains(HasSubstr("multiple of 8"))));
  half.profile.launches.push_back({{"matmul", 1e9, 50257}, 2e-3});
  EXPECT_THAT(
      verdict_for(half, config).findings,
      Contains(testing::AllOf(HasSubstr("model.mlp_dim is 50257"),
                              HasSubstr("50% of the kernel time"), HasSubstr("try 50264"))));
}

TEST(Verdicts, ACpuThatWidensAHalfTypeIsSaidTo) {
  ProfiledMeasurement half = measured(Precision::bf16, 12, 10, 2);
  const Config config{.device = Device::cpu()};
  EXPECT_THAT(verdict_for(half, config).findings, Not(Contains(HasSubstr("no arithmetic"))));
  half.implementations = {{"matmul", "oneDNN, fp32", "it has no bf16 instructions"}};
  const Verdict verdict = verdict_for(half, config);
  EXPECT_THAT(verdict.findings[0], HasSubstr("not faster here: bf16 runs at 0.83x"));
  EXPECT_THAT(verdict.findings,
              Contains("bf16 saves memory here, but no arithmetic: it has no bf16 instructions."));
}

TEST(Verdicts, Fp8PaysOnlyIfItIsUsedAndFaster) {
  const ProfiledMeasurement fp32 = measured(Precision::fp32, 10, 8, 2);
  const ProfiledMeasurement half = measured(Precision::bf16, 5, 3, 1);
  const auto findings = [&](double step, std::vector<Implementation> layers) {
    ProfiledMeasurement fp8 = measured(Precision::fp8, step, 2, 1);
    fp8.implementations = std::move(layers);
    return judge({.device = Device::cuda()}, {fp32, half, fp8}, fp32, half).findings;
  };
  const Implementation large{"mlp", "fp8"};
  const Implementation small{"head", "bf16", "too small"};
  EXPECT_THAT(findings(4, {large, small}),
              Contains("FP8 pays here: it runs at 1.25x the speed of bf16. Some layers stay in "
                       "bf16: too small."));
  EXPECT_THAT(findings(10, {large}),
              Contains("FP8 does not pay here: it runs at 0.50x the speed of bf16."));
  EXPECT_THAT(findings(4, {small}),
              Contains(testing::AllOf(HasSubstr("does not pay"), HasSubstr("All layers stay"))));
}

TEST(KernelDifferences, AreRelativeAndNanIsTheWorst) {
  const Context context{Device::cpu()};
  const auto pair = [&](float second) { return Tensor::from_floats(context, {2}, {8, second}); };
  EXPECT_EQ(largest_difference({pair(1), pair(3)}, {pair(1), pair(1)}), 0.25);
  EXPECT_EQ(largest_difference({pair(NAN)}, {pair(NAN)}), INFINITY);
}

}  // namespace
}  // namespace hs::test
