#include "tests/support/fixture.h"

#include <algorithm>
#include <cmath>

#include "src/tensor/context_state.h"
#include "src/tensor/storage.h"
#include "tests/support/guards.h"

namespace hs::test {

std::vector<TestTarget> both_implementations() {
  std::vector<TestTarget> targets = kBackendsAndTypes;
  for (const TestTarget& target : kBackendsAndTypes) {
    targets.push_back({target.device, target.precision, KernelChoice::reference});
  }
  return targets;
}

Implementation DeviceTest::chosen_for(std::string_view op) const {
  const std::vector<Implementation> all = context().implementations();
  return all.at(std::ranges::find(all, op, &Implementation::op) - all.begin());
}

Context DeviceTest::fresh_context(ContextOptions options) {
  options.log = nullptr;
  return Context{device(), options};
}

void DeviceTest::SetUp() {
  if (const auto reason = why_unavailable(device())) GTEST_SKIP() << "needs a GPU: " << *reason;
  const KernelChoice choice = GetParam().kernels;
  guard_allocations(
      context_.emplace_back(fresh_context({.kernels = {choice, choice, choice, choice}})));
  HS_NEEDS(precision());
}

std::vector<float> DeviceTest::random_values(int64_t count) {
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) {
    value = normal(generator_);
    value += std::copysign(0.02F, value);
  }
  return values;
}

std::vector<int32_t> DeviceTest::random_ids(int64_t count, int32_t limit) {
  std::uniform_int_distribution<int32_t> uniform{0, limit - 1};
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = uniform(generator_);
  return ids;
}

Tensor DeviceTest::random(const Shape& shape, DType type) {
  return Tensor::from_floats(context(), shape, random_values(count_elements(shape)), type);
}

Tensor DeviceTest::floats(const std::vector<float>& values, DType type) const {
  return Tensor::from_floats(context(), {std::ssize(values)}, values, type);
}

int DeviceTest::architecture() const {
  const std::shared_ptr<CudaBackend>& gpu = state_of(context()).gpu;
  return gpu ? gpu->architecture() : 0;
}

bool DeviceTest::is_hopper() const {
  return state_of(context()).executor.ask_gpu(
      [](const auto& gpu) { return gpu.architecture == 90; });
}

}  // namespace hs::test
