#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <random>

#include "halfstep/halfstep.h"
#include "tests/support/compare.h"

namespace hs::test {

struct TestTarget {
  Device device;
  Precision precision = Precision::fp32;
  KernelChoice kernels = KernelChoice::fused;

  friend std::ostream& operator<<(std::ostream& stream, const TestTarget& target) {
    return stream << (target.device.is_cuda() ? "cuda_" : "cpu_") << name_of(target.precision)
                  << (target.kernels == KernelChoice::reference ? "_reference" : "");
  }
};

inline const std::vector<TestTarget> kCpuOnly{{Device::cpu()}};
inline const std::vector<TestTarget> kGpuOnly{{Device::cuda()}};
inline const std::vector<TestTarget> kBackends{{Device::cpu()}, {Device::cuda()}};
inline const std::vector<TestTarget> kBackendsAndTypes{
    {Device::cpu(), Precision::fp32},  {Device::cpu(), Precision::fp16},
    {Device::cpu(), Precision::bf16},  {Device::cuda(), Precision::fp32},
    {Device::cuda(), Precision::fp16}, {Device::cuda(), Precision::bf16}};

/// Each of kBackendsAndTypes with the fused kernels, and with the reference paths.
std::vector<TestTarget> both_implementations();

/// Runs on one back end, with guarded memory, and is skipped if that back end is not there or lacks
/// the precision.
class DeviceTest : public testing::TestWithParam<TestTarget> {
 protected:
  void SetUp() override;

  const Context& context() const { return context_.at(0); }
  static Device device() { return GetParam().device; }
  static Precision precision() { return GetParam().precision; }
  static DType dtype() { return dtype_of(precision()); }

  static bool fused() { return GetParam().kernels == KernelChoice::fused; }
  /// The GPU's compute capability, such as 90, or the one that it emulates. It is 0 on the CPU.
  int architecture() const;
  bool is_hopper() const;
  bool has(Precision wanted) const { return !why_unsupported(context(), wanted); }
  /// For a test that needs some half type: bf16, or fp16 on a GPU without that.
  Precision any_half() const { return has(Precision::bf16) ? Precision::bf16 : Precision::fp16; }
  bool uses_wgmma() const { return is_hopper() && is_half(dtype()); }
  /// The first implementation that `op` got in this context.
  Implementation chosen_for(std::string_view op) const;
  /// Another context on the device, silent and with the caching allocator.
  static Context fresh_context(ContextOptions options = {});

  /// Normal values, kept away from the kink of ReLU.
  std::vector<float> random_values(int64_t count);
  std::vector<int32_t> random_ids(int64_t count, int32_t limit);
  Tensor random(const Shape& shape, DType type = DType::fp32);
  Tensor floats(const std::vector<float>& values, DType type = DType::fp32) const;

 private:
  std::vector<Context> context_;  // empty if skipped
  std::mt19937 generator_{1234};
};

}  // namespace hs::test

/// Skips the rest of a DeviceTest, with the reason, if its device lacks the precision.
#define HS_NEEDS(precision) \
  if (const auto lacking = why_unsupported(context(), precision)) GTEST_SKIP() << *lacking

/// Declares a suite of TEST_P bodies, each run for every one of `targets`.
#define HS_SUITE(Suite, Fixture, targets) \
  using Suite = Fixture;                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(targets), testing::PrintToStringParamName())
