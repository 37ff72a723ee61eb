// Stands in for cuda_backend.cpp in a build without CUDA.
#include "halfstep/error.h"
#include "src/runtime/backend.h"

namespace hs {
namespace {

constexpr const char* kReason = "Halfstep was built without CUDA";

}  // namespace

std::optional<std::string> why_cuda_unavailable(int /*index*/) { return kReason; }

std::shared_ptr<CudaBackend> make_cuda_backend(int /*index*/) { throw InputError{kReason}; }

}  // namespace hs
