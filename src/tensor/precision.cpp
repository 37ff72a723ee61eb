#include "src/tensor/precision.h"

#include "halfstep/error.h"
#include "kernels/architecture.h"
#include "src/base/require.h"
#include "src/runtime/cuda_status.h"
#include "src/tensor/context_state.h"

namespace hs {

std::optional<std::string> why_gpu_lacks(int architecture, Precision precision) {
  const int needed = precision == Precision::fp8 ? kernels::kAda : kernels::kAmpere;
  if (precision == Precision::fp32 || precision == Precision::fp16 || architecture >= needed)
    return std::nullopt;
  return concatenate(name_of(precision), " needs a GPU of compute capability ",
                     kernels::compute_capability(needed), " or later, and this one has ",
                     kernels::compute_capability(architecture), "; use ",
                     architecture >= kernels::kAmpere ? "bf16" : "fp16");
}

std::optional<std::string> why_unsupported(const Context& context, Precision precision) {
  const std::shared_ptr<CudaBackend>& gpu = state_of(context).gpu;
  return gpu ? why_gpu_lacks(gpu->architecture(), precision) : std::nullopt;
}

void require_supported(const Context& context, Precision precision) {
  if (const auto reason = why_unsupported(context, precision)) throw InputError{*reason};
}

// A CPU would only convert half values back and forth; on a GPU bf16 is fast and needs no scaling.
Precision best_precision(Device device) {
  if (!device.is_cuda()) return Precision::fp32;
  const std::optional<GpuProperties> gpu = cuda_status(device.index).gpu;
  return gpu && why_gpu_lacks(gpu->architecture, Precision::bf16) ? Precision::fp16
                                                                  : Precision::bf16;
}

}  // namespace hs
