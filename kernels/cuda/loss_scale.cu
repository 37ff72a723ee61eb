#include "kernels/cuda/each_pack.cuh"
#include "kernels/loss_scale.h"

namespace hs::kernels {

void run(const Cuda& cuda, const UpdateLossScale& update) {
  cuda::on_one_thread(cuda, "update loss scale", update);
}

}  // namespace hs::kernels
