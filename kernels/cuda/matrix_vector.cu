// A warp works out one element of the result.
#include "kernels/cuda/gate.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/fused_matmul.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr unsigned kWarps = 4;
constexpr int kCacheLine = 128;

/// `Parts` is 2 for a gate and a value.
template <class Access, int Parts>
__global__ void __launch_bounds__(kWarps* kWarp) matrix_vector(Matmul product, GateFunction f) {
  const int64_t k = product.shape.k;
  const int64_t width = product.shape.n / Parts;
  const int64_t element = int64_t{blockIdx.x} * kWarps + threadIdx.y;
  const auto row_of = [&](int part) { return part * width + min(element, width - 1); };
  // The weights come to the L2 cache while the kernel before this one still runs. That is safe even
  // if it writes them.
  for (int part = 0; part < Parts; ++part) {
    const char* row = static_cast<const char*>(product.b.data) + row_of(part) * k * Access::kSize;
    for (int64_t at = threadIdx.x * kCacheLine; at < k * Access::kSize; at += kWarp * kCacheLine) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + at));
    }
  }
  await_earlier_kernels();

  float sums[Parts];
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
    sums[part] = load(product.bias, row_of(part), threadIdx.x == 0 ? 1 : 0)[0];
  }
  for (int64_t first = 0; Row::column(first) < k; first += kPacksInFlight) {
    RawPack x[kPacksInFlight];
    RawPack weights[Parts][kPacksInFlight];
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) {
      const int64_t at = Row::column(first + i);
      x[i] = fetch<Access>(product.a, at, Access::valid(at, k));
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        weights[part][i] = fetch<Access>(product.b, row_of(part) * k + at, Access::valid(at, k));
      }
    }
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) {
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        sums[part] += total(unpack(x[i], Access::kType) * unpack(weights[part][i], Access::kType));
      }
    }
  }
  float result = warp_reduce(sums[0], Add{});
  if constexpr (Parts == 2) result = gate_at(f, result).value * warp_reduce(sums[1], Add{});
  if (threadIdx.x == 0 && element < width) store(product.c, element, 1, {{result}});
}

template <int Parts>
auto kernel_for(DType dtype) {
  using enum DType;
  if (dtype == bf16) return matrix_vector<WholePacksOf<bf16>, Parts>;
  if (dtype == fp16) return matrix_vector<WholePacksOf<fp16>, Parts>;
  return matrix_vector<WholePacksOf<fp32>, Parts>;
}

bool is_one_row(const Matmul& product) {
  const MatmulShape& s = product.shape;
  return s.batches * s.m == 1 && s.transpose_b && s.n * s.k > 0 && !product.is_fp8() &&
         are_whole_packs_of(product.a.dtype, s.k, {product.a, product.b});
}

Refusal plain_refusal(const Cuda& /*cuda*/, const Matmul& product) {
  return is_one_row(product) ? Refusal{} : "";
}

Refusal gated_refusal(const Cuda& /*cuda*/, const ActivatedLinear& args) {
  const bool only_gates = args.activation.is_gated && !args.activation.is_masked() &&
                          !args.is_training && args.product.update.rank == 0;
  return only_gates && is_one_row(args.product) ? Refusal{} : "";
}

template <int Parts>
void start_rows(const Cuda& cuda, const Matmul& product, GateFunction gate) {
  const auto blocks = static_cast<unsigned>(ceil_div(product.shape.n / Parts, kWarps));
  start(cuda, "matrix times vector", kernel_for<Parts>(product.a.dtype), {blocks, {kWarp, kWarps}},
        product, gate);
}

void run_plain(const Cuda& cuda, const Matmul& product) { start_rows<1>(cuda, product, {}); }

void run_gated(const Cuda& cuda, const ActivatedLinear& args) {
  start_rows<2>(cuda, args.product, args.activation.gate);
}

constexpr const char* kName = "a warp for each result";

}  // namespace

const Kernel<Matmul> cuda::kMatrixVector{kName, Generation::any, plain_refusal, {run_plain}};
const Kernel<ActivatedLinear> cuda::kGatedMatrixVector{
    kName, Generation::any, gated_refusal, {run_gated}};

}  // namespace hs::kernels
