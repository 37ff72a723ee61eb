// Products of up to 16 rows, as in generation, with a weight that can come to the cache while the
// kernel before still runs. A block works out eight columns of the result. Its warps share out the
// terms, and read both factors straight into the registers that mma.sync takes.
#include "kernels/cuda/gate.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma.cuh"
#include "kernels/fused_matmul.h"

namespace hs::kernels {

using namespace cuda;
using namespace mma;

namespace {

constexpr int kColumns = 8;
constexpr int kMostWarps = 8;
constexpr int kLoadsInFlight = 4;
/// The terms that a warp takes at a time.
constexpr int kTerms = kLoadsInFlight * kQuadWidth;

/// `Parts` is 2 for a gate and a value.
template <DType Type, int Parts>
__global__ void __launch_bounds__(kMostWarps* kWarp) few_rows(Matmul product, GateFunction f) {
  __shared__ float of_warps[kMostWarps][Parts][kStep][kColumns];
  const auto m = static_cast<int>(product.shape.m);
  const auto k = static_cast<int>(product.shape.k);
  const int64_t width = product.shape.n / Parts;
  const int64_t first_column = int64_t{blockIdx.x} * kColumns;
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const auto warps = static_cast<int>(blockDim.x / kWarp);
  const auto quad = static_cast<int>(threadIdx.x % kWarp / 4);
  const auto* x = static_cast<const uint16_t*>(product.a.data);
  const auto* weights =
      static_cast<const uint16_t*>(product.b.data) + min(first_column + quad, width - 1) * k;
  for (int part = 0; part < Parts; ++part) {
    for (int at = (warp * 4 + static_cast<int>(threadIdx.x % 4)) * kCacheLine / 2; at < k;
         at += warps * 4 * kCacheLine / 2) {
      prefetch_line(weights + part * width * k + at);
    }
  }
  await_earlier_kernels();

  float sums[Parts][4]{};
  for (int first = warp * kTerms; first < k; first += warps * kTerms) {
    uint4 a[kLoadsInFlight][2];
    uint4 b[kLoadsInFlight][Parts];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int at = first + quad_column(i);
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        b[i][part] = read_halves(weights + part * width * k + at, at < k);
      }
      a[i][0] = read_halves(x + int64_t{quad} * k + at, at < k && quad < m);
      a[i][1] = read_halves(x + int64_t{quad + 8} * k + at, at < k && quad + 8 < m);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight * Parts; ++i) {
      add_dot_products<Type>(sums[i % Parts], a[i / Parts][0], a[i / Parts][1],
                             b[i / Parts][i % Parts]);
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * Parts; ++i) {
    of_warps[warp][i / 4][quad + 8 * Fragment<kColumns>::side(i % 4)]
            [Fragment<kColumns>::column(i % 4)] = sums[i / 4][i % 4];
  }
  __syncthreads();

  for (auto i = static_cast<int>(threadIdx.x); i < m * kColumns; i += warps * kWarp) {
    const int64_t column = first_column + i % kColumns;
    if (column >= width) continue;
    const auto total_of = [&](int part) {
      float sum = load(product.bias, part * width + column, 1)[0];
      for (int from = 0; from < warps; ++from)
        sum += of_warps[from][part][i / kColumns][i % kColumns];
      return sum;
    };
    float result = total_of(0);
    if constexpr (Parts == 2) result = gate_at(f, result).value * total_of(1);
    store(product.c, i / kColumns * width + column, 1, {{result}});
  }
}

bool has_few_rows(const Cuda& cuda, const Matmul& product) {
  const MatmulShape& s = product.shape;
  return s.batches == 1 && s.m > 0 && s.m <= kStep && !s.transpose_a && s.transpose_b &&
         s.n * s.k > 0 && s.n * s.k <= kCachedWeights && !product.is_fp8() &&
         !product.blend.addend.data && has_mma_for(cuda, product.a.dtype) &&
         are_whole_packs_of(product.a.dtype, s.k, {product.a, product.b});
}

Refusal plain_refusal(const Cuda& cuda, const Matmul& product) {
  return has_few_rows(cuda, product) ? Refusal{} : "";
}

Refusal gated_refusal(const Cuda& cuda, const ActivatedLinear& args) {
  return args.only_gates() && has_few_rows(cuda, args.product) ? Refusal{} : "";
}

template <int Parts>
void start_columns(const Cuda& cuda, const Matmul& product, GateFunction gate) {
  const auto blocks = static_cast<unsigned>(ceil_div(product.shape.n / Parts, kColumns));
  const auto warps =
      static_cast<unsigned>(std::min<int64_t>(ceil_div(product.shape.k, kTerms), kMostWarps));
  start(
      cuda, "product of few rows",
      product.a.dtype == DType::bf16 ? few_rows<DType::bf16, Parts> : few_rows<DType::fp16, Parts>,
      {blocks, warps * kWarp}, product, gate);
}

void run_plain(const Cuda& cuda, const Matmul& product) { start_columns<1>(cuda, product, {}); }

void run_gated(const Cuda& cuda, const ActivatedLinear& args) {
  start_columns<2>(cuda, args.product, args.activation.gate);
}

constexpr const char* kName = "a block for eight columns";

}  // namespace

const Kernel<Matmul> cuda::kFewRows{kName, Generation::any, plain_refusal, {run_plain}};
const Kernel<ActivatedLinear> cuda::kGatedFewRows{
    kName, Generation::any, gated_refusal, {run_gated}};

}  // namespace hs::kernels
