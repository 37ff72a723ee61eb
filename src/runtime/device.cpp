#include "halfstep/device.h"

#include "src/runtime/cuda_status.h"

namespace hs {

std::string to_string(Device device) {
  return device.is_cuda() ? "cuda:" + std::to_string(device.index) : "cpu";
}

std::optional<std::string> why_unavailable(Device device) {
  if (!device.is_cuda()) return std::nullopt;
  const CudaStatus status = cuda_status(device.index);
  return status.usable() ? std::nullopt : std::optional{status.message};
}

}  // namespace hs
