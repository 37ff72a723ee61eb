#include "halfstep/context.h"

#include "src/runtime/runtime.h"

namespace hs {

std::string to_string(Device device) {
  return device.is_cuda() ? "cuda:" + std::to_string(device.index) : "cpu";
}

std::optional<std::string> why_unavailable(Device device) {
  return device.is_cuda() ? why_cuda_unavailable(device.index) : std::nullopt;
}

Device best_device() { return why_unavailable(Device::cuda()) ? Device::cpu() : Device::cuda(); }

Context::Context(Device device, const ContextOptions& options)
    : runtime_(std::make_shared<Runtime>(device, options)) {}

Runtime& runtime_of(const Context& context) { return *context.runtime_; }

Device Context::device() const { return runtime_->device(); }

std::string Context::device_name() const { return runtime_->backend().name(); }

void Context::synchronize() const { runtime_->synchronize(); }

void Context::set_seed(uint64_t seed) const { runtime_->set_seed(seed); }

MemoryStats Context::memory() const { return runtime_->stats(); }

void Context::reset_peak_memory() const { runtime_->stats().peak_bytes = memory().live_bytes; }

std::vector<Implementation> Context::implementations() const { return runtime_->implementations(); }

}  // namespace hs
