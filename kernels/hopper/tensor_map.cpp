#include "kernels/hopper/tensor_map.h"

#include <algorithm>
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

/// The axes go from the innermost out, which has no stride.
template <size_t Rank>
CUtensorMap map_halves(const void* data, const std::array<int64_t, Rank>& extents,
                       const std::array<int64_t, Rank - 1>& element_strides,
                       const std::array<cuuint32_t, Rank>& box) {
  static auto* encode = find_encoder();
  std::array<cuuint64_t, Rank> sizes{};
  std::array<cuuint64_t, Rank - 1> strides{};
  std::array<cuuint32_t, Rank> steps{};
  std::ranges::copy(extents, sizes.begin());
  std::ranges::transform(element_strides, strides.begin(),
                         [](int64_t stride) { return 2 * stride; });
  steps.fill(1);
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, Rank, const_cast<void*>(data), sizes.data(),
             strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error{"describing a tensor to TMA: CUDA error " + std::to_string(status)};
  }
  return map;
}

}  // namespace

CUtensorMap map_tiles(const void* data, int64_t rows, int64_t columns) {
  return map_halves<2>(data, {columns, rows}, {columns}, {kTile, kTile});
}

CUtensorMap map_heads(const void* data, int64_t batch, int64_t length, int64_t heads,
                      int64_t head_size, int64_t token_stride, unsigned tokens) {
  return map_halves<4>(data, {head_size, heads, length, batch},
                       {head_size, token_stride, length * token_stride}, {kTile, 1, tokens, 1});
}

}  // namespace hs::kernels::hopper
