#include "halfstep/context.h"

#include <iostream>
#include <utility>

#include "src/runtime/cuda_status.h"
#include "src/runtime/runtime.h"

namespace hs {
namespace {

struct UserKernel {
  std::function<void(void* stream)> work;
};

void run(const kernels::Cpu& /*cpu*/, const UserKernel& kernel) { kernel.work(nullptr); }

[[maybe_unused]] void run(const kernels::Cuda& cuda, const UserKernel& kernel) {
  kernel.work(cuda.stream);
}

kernels::Description describe(const UserKernel& /*kernel*/) { return {"user"}; }

}  // namespace

std::string to_string(Device device) {
  return device.is_cuda() ? "cuda:" + std::to_string(device.index) : "cpu";
}

std::string to_string(const Implementation& implementation) {
  const auto& [op, name, reason] = implementation;
  return reason.empty() ? name : name + " (" + reason + ")";
}

std::optional<std::string> why_unavailable(Device device) {
  if (!device.is_cuda()) return std::nullopt;
  const CudaStatus status = cuda_status(device.index);
  return status.usable() ? std::nullopt : std::optional{status.message};
}

Device best_device(const Ranks& ranks) {
  // A rank that is left without one is refused by its context, with the cause.
  const Device gpu = own_gpu(ranks, Device::cuda());
  return gpu == Device::cuda() && why_unavailable(gpu) ? Device::cpu() : gpu;
}

void print_warnings(LogLevel level, std::string_view message) {
  if (level == LogLevel::warning) std::cerr << "halfstep: " + std::string{message} + '\n';
}

Context::Context(Device device, const ContextOptions& options)
    : runtime_(std::make_shared<Runtime>(device, options)) {}

Runtime& runtime_of(const Context& context) { return *context.runtime_; }

Device Context::device() const { return runtime_->device(); }

std::string Context::device_name() const { return runtime_->backend().name(); }

const Kernels& Context::kernels() const { return runtime_->kernels(); }

const Ranks& Context::ranks() const { return runtime_->ranks(); }

void Context::launch(std::function<void(void* stream)> work) const {
  runtime_->launch(UserKernel{std::move(work)});
}

void Context::synchronize() const { runtime_->synchronize(); }

void Context::set_seed(uint64_t seed) const { runtime_->set_seed(seed); }

MemoryStats Context::memory() const { return runtime_->stats(); }

void Context::reset_peak_memory() const { runtime_->stats().peak_bytes = memory().live_bytes; }

std::vector<Implementation> Context::implementations() const { return runtime_->implementations(); }

}  // namespace hs
