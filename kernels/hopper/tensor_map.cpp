#include "kernels/hopper/tensor_map.h"

#include <array>

#include "kernels/cuda/check.h"

namespace hs::kernels::hopper {
namespace {

/// Looked up, not linked, so that the library loads on a machine without a driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  cuda::check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                               cudaEnableDefault),
              "looking up cuTensorMapEncodeTiled");
  if (!function) throw Error{"the NVIDIA driver lacks cuTensorMapEncodeTiled"};
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap map_tiles(const void* data, int64_t rows, int64_t columns, int64_t batches,
                      int64_t row_stride) {
  static auto* encode = find_encoder();
  const std::array sizes{static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows),
                         static_cast<cuuint64_t>(batches)};
  const auto row_bytes = static_cast<cuuint64_t>(2 * (row_stride > 0 ? row_stride : columns));
  const std::array strides{row_bytes, row_bytes * sizes[1]};
  const std::array<cuuint32_t, 3> box{kTile, kTile, 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, const_cast<void*>(data), sizes.data(),
             strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error{"describing a tensor to TMA: CUDA error " + std::to_string(status)};
  }
  return map;
}

}  // namespace hs::kernels::hopper
