// Stands in for src/runtime/cuda in a build without CUDA.
#include "halfstep/error.h"
#include "src/runtime/backend.h"
#include "src/runtime/cuda_status.h"

namespace hs {

CudaStatus cuda_status(int /*index*/) {
  return {"built_without_cuda", "Halfstep was built without CUDA"};
}

int count_gpus() { return 0; }

CudaVersions cuda_versions() { return {}; }

std::shared_ptr<CudaBackend> make_cuda_backend(int index) {
  throw InputError{cuda_status(index).message};
}

}  // namespace hs
