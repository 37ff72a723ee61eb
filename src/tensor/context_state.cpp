#include "src/tensor/context_state.h"

namespace hs {

ContextState::ContextState(Device on_device, const ContextOptions& options,
                           std::shared_ptr<CudaBackend> cuda, std::shared_ptr<Backend> memory,
                           bool dry_run)
    : device(on_device),
      settings(options),
      gpu(std::move(cuda)),
      backend(std::move(memory)),
      communicator(options.ranks, gpu.get()),
      log(options.ranks.rank() == 0 ? options.log : nullptr),
      recorder(dry_run) {}

Context ContextState::dry_run_of(const Context& real) {
  const ContextState& original = of(real);
  Context context = real;
  context.state_ = std::make_shared<ContextState>(original.device, original.settings, original.gpu,
                                                  make_dry_run_backend(original.backend), true);
  context.state_->why_reference = original.why_reference;
  return context;
}

}  // namespace hs
