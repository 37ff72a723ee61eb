// A warp works out one element of the result.
#include "kernels/cuda/gate.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/fused_matmul.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr unsigned kWarps = 4;

/// `Parts` is 2 for a gate and a value.
template <class Access, int Parts, int InFlight>
__global__ void __launch_bounds__(kWarps* kWarp) matrix_vector(Matmul product, GateFunction f) {
  const int64_t k = product.shape.k;
  const int64_t width = product.shape.n / Parts;
  const int64_t element = int64_t{blockIdx.x} * kWarps + threadIdx.y;
  const auto row_of = [&](int part) { return part * width + min(element, width - 1); };
  // Blocks further on start only once the kernel runs, and would ask for each line twice.
  const bool starts_early = element * Parts * k < kCachedWeights;
  for (int part = 0; part < Parts && starts_early; ++part) {
    prefetch_all({static_cast<const char*>(product.b.data) + row_of(part) * k * Access::kSize,
                  Access::kType},
                 k);
  }
  await_earlier_kernels();

  float sums[Parts];
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
    sums[part] = load(product.bias, row_of(part), threadIdx.x == 0 ? 1 : 0)[0];
  }
  for (int64_t first = 0; Row::column(first) < k; first += InFlight) {
    RawPack x[InFlight];
    RawPack weights[Parts][InFlight];
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
      const int64_t at = Row::column(first + i);
      x[i] = fetch<Access>(product.a, at, Access::valid(at, k));
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        weights[part][i] = fetch<Access>(product.b, row_of(part) * k + at, Access::valid(at, k));
      }
    }
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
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

/// A long row of halves keeps more loads in flight.
template <DType Type, int Parts>
auto kernel_for(int64_t k) {
  constexpr int kMost = Parts == 1 && Type != DType::fp32 ? 2 * kPacksInFlight : kPacksInFlight;
  using Access = WholePacksOf<Type>;
  return k > kPacksInFlight * kWarp * kPack ? matrix_vector<Access, Parts, kMost>
                                            : matrix_vector<Access, Parts, kPacksInFlight>;
}

template <int Parts>
auto kernel_for(DType dtype, int64_t k) {
  using enum DType;
  if (dtype == fp32) return kernel_for<fp32, Parts>(k);
  return dtype == bf16 ? kernel_for<bf16, Parts>(k) : kernel_for<fp16, Parts>(k);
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
  return args.only_gates() && is_one_row(args.product) ? Refusal{} : "";
}

template <int Parts>
void start_rows(const Cuda& cuda, const Matmul& product, GateFunction gate) {
  const auto blocks = static_cast<unsigned>(ceil_div(product.shape.n / Parts, kWarps));
  start(cuda, "matrix times vector", kernel_for<Parts>(product.a.dtype, product.shape.k),
        {blocks, {kWarp, kWarps}}, product, gate);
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
