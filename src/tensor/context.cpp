#include "halfstep/context.h"

#include <cstdlib>

#include "src/base/require.h"
#include "src/distributed/agreement.h"
#include "src/tensor/context_state.h"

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

std::shared_ptr<CudaBackend> open_gpu(Device device, const Ranks& ranks) {
  run_collectively(ranks, [&] {
    if (const auto reason = why_unavailable(device)) {
      throw input_error("cannot use ", to_string(device), ": ", *reason);
    }
  });
  require_same(ranks, device.is_cuda() ? 1 : 0, "the number of GPUs that each uses");
  return device.is_cuda() ? make_cuda_backend(device.index) : nullptr;
}

int threads_for(const ContextOptions& options) {
  const RankGroup* group = RankGroup::of(options.ranks);
  return options.threads > 0 ? options.threads
                             : default_cpu_threads(group ? group->sharing_cores : 1);
}

bool environment_forces_reference() {
  const char* variable = std::getenv("HALFSTEP_KERNELS");
  const std::string value = variable ? variable : "";
  if (value.empty() || value == "fused" || value == "reference") return value == "reference";
  throw input_error("HALFSTEP_KERNELS is \"", value, "\", but must be fused or reference");
}

}  // namespace

Device best_device(const Ranks& ranks) {
  // A rank that is left without one is refused by its context, with the cause.
  const Device gpu = own_gpu(ranks, Device::cuda());
  return gpu == Device::cuda() && why_unavailable(gpu) ? Device::cpu() : gpu;
}

Context::Context(Device device, const ContextOptions& options) {
  const bool reference_forced = environment_forces_reference();
  ContextOptions settled = options;
  settled.threads = threads_for(options);
  if (reference_forced) settled.kernels = Kernels::reference();

  const std::shared_ptr<CudaBackend> gpu = open_gpu(device, options.ranks);
  state_ = std::make_shared<ContextState>(device, settled, gpu,
                                          gpu ? gpu : make_cpu_backend(settled.threads), false);
  if (reference_forced) state_->why_reference = "HALFSTEP_KERNELS is reference";
}

Device Context::device() const { return state_->device; }

std::string Context::device_name() const { return state_->backend->name(); }

const Kernels& Context::kernels() const { return state_->settings.kernels; }

const Ranks& Context::ranks() const { return state_->communicator.ranks(); }

void Context::launch(std::function<void(void* stream)> work) const {
  state_->executor.launch(UserKernel{std::move(work)});
}

void Context::synchronize() const { state_->host.synchronize(); }

void Context::set_seed(uint64_t seed) const { state_->random.write({.seed = seed, .draws = 0}); }

MemoryStats Context::memory() const { return state_->allocator.stats(); }

void Context::reset_peak_memory() const {
  state_->allocator.stats().peak_bytes = memory().live_bytes;
}

std::vector<Implementation> Context::implementations() const { return state_->log.entries(); }

}  // namespace hs
