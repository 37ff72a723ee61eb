#include <algorithm>

#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

enum class Epilogue : uint8_t { none, factor, relu, gelu, gelu_tanh };

struct Problem {
  Factors factors;
  Blocks blocks;
  int m;
  int n;
  int depth;  // in tiles
  Epilogue epilogue;
  Input bias;
  Input factor;
  Output c;
  Output slope;
};

template <int Columns>
struct Shared {
  Stages<Columns> stages;
  Tile scratch[2];
  StageBarriers barriers;
};

template <DType Type, int Columns>
__device__ Fragment<Columns> bias_at(const Problem& p, int first_column) {
  Fragment<Columns> sums{};
  if (!p.bias.data) return sums;
  const auto* pairs = static_cast<const uint32_t*>(p.bias.data);
#pragma unroll
  for (int i = 0; i < sums.kSize; i += 4) {
    const int column = first_column + sums.column(i);
    const Pack pair = unpack({{column < p.n ? pairs[column / 2] : 0}}, Type);
    sums[i] = sums[i + 2] = pair[0];
    sums[i + 1] = sums[i + 3] = pair[1];
  }
  return sums;
}

/// A thread's packs of one tile of the result.
template <DType Type>
class Packs {
 public:
  __device__ Packs(const Problem& p, int first_row, int first_column)
      : p_(p),
        rows_(first_column + Regrouped::column() < p.n ? p.m - first_row : 0),
        first_(int64_t{first_row + Regrouped::row(0)} * p.n + first_column + Regrouped::column()) {}

  __device__ void prefetch_factor() const {
#pragma unroll
    for (int i = 0; i < Regrouped::kPacks; ++i) {
      if (count(i) > 0) prefetch<Access>(p_.factor, index(i));
    }
  }

  __device__ void finish(const Regrouped& products) const {
    switch (p_.epilogue) {
      case Epilogue::none: copy(products); break;
      case Epilogue::factor: scale(products); break;
      case Epilogue::relu: activate<Relu>(products); break;
      case Epilogue::gelu: activate<Gelu>(products); break;
      case Epilogue::gelu_tanh: activate<GeluTanh>(products); break;
    }
  }

 private:
  using Access = WholePacksOf<Type>;

  __device__ int count(int i) const { return Regrouped::row(i) < rows_ ? kPack : 0; }
  __device__ int64_t index(int i) const { return first_ + int64_t{4} * i * p_.n; }
  __device__ static Pack widen(uint4 w) { return unpack({{w.x, w.y, w.z, w.w}}, Type); }
  __device__ void write(Output to, int i, const Pack& values) const {
    store<Access>({to.data}, index(i), count(i), values);
  }

  __device__ void copy(const Regrouped& products) const {
#pragma unroll
    for (int i = 0; i < Regrouped::kPacks; ++i) {
      const uint4 pack = products[i];
      if (count(i) > 0) static_cast<uint4*>(p_.c.data)[index(i) / kPack] = pack;
    }
  }

  __device__ void scale(const Regrouped& products) const {
    RawPack factors[Regrouped::kPacks];
#pragma unroll
    for (int i = 0; i < Regrouped::kPacks; ++i) {
      factors[i] = fetch<Access>(p_.factor, index(i), count(i));
    }
#pragma unroll
    for (int i = 0; i < Regrouped::kPacks; ++i) {
      write(p_.c, i, widen(products[i]) * unpack(factors[i], Type));
    }
  }

  template <class F>
  __device__ void activate(const Regrouped& products) const {
#pragma unroll 1
    for (int i = 0; i < Regrouped::kPacks; ++i) {
      Pack values = widen(products[i]);
      Pack slopes;
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const Tangent tangent = F::at(values[j]);
        values[j] = tangent.value;
        slopes[j] = tangent.slope;
      }
      write(p_.c, i, values);
      write(p_.slope, i, slopes);
    }
  }

  const Problem& p_;
  int rows_;
  int64_t first_;
};

template <DType Type, int Columns, Sum B>
__global__ void __launch_bounds__(kMatmulThreads, resident_blocks(Columns))
    fused_matmul(const __grid_constant__ Problem p) {
  auto& shared = shared_as<Shared<Columns>>();
  Pipeline<Type, Columns, Sum::along, B> pipeline{p.factors, shared.stages, shared.barriers};
  const auto first = static_cast<int>(blockIdx.x);
  const auto stride = static_cast<int>(gridDim.x);
  if (!pipeline.multiplies()) {
    for (int block = first; pipeline.loads() && block < p.blocks.count(); block += stride) {
      pipeline.load(p.blocks.corner(block), 0, p.depth);
    }
    return;
  }
  const int group = pipeline.warpgroup();
  for (int block = first; block < p.blocks.count(); block += stride) {
    const Corner corner = p.blocks.corner(block);
    const auto packs = [&](int tile) {
      return Packs<Type>{p, corner.row + group * kTile, corner.column + tile * kTile};
    };
    for (int tile = 0; p.factor.data && tile < Columns / kTile; ++tile)
      packs(tile).prefetch_factor();
    Fragment<Columns> sums = bias_at<Type, Columns>(p, corner.column);
    pipeline.multiply(sums, p.depth, [](uint64_t) {});
#pragma unroll
    for (int tile = 0; tile < Columns / kTile; ++tile) {
      packs(tile).finish({narrow<Type>(sums, tile), shared.scratch[group]});
    }
  }
}

Epilogue epilogue_of(const FusedMatmul& args) {
  if (!args.f) return args.factor.data ? Epilogue::factor : Epilogue::none;
  if (args.f == Nonlinearity::relu) return Epilogue::relu;
  return args.f == Nonlinearity::gelu ? Epilogue::gelu : Epilogue::gelu_tanh;
}

template <DType Type, int Columns>
void start_blocks(const Cuda& cuda, const FusedMatmul& args) {
  const Matmul& product = args.product;
  const MatmulShape& s = product.shape;
  const Problem problem{.factors = map_factors(product),
                        .blocks = {s, Columns},
                        .m = static_cast<int>(s.m),
                        .n = static_cast<int>(s.n),
                        .depth = static_cast<int>(ceil_div(s.k, kTile)),
                        .epilogue = epilogue_of(args),
                        .bias = product.bias,
                        .factor = args.factor,
                        .c = product.c,
                        .slope = args.slope};
  const auto blocks = static_cast<unsigned>(std::min(
      problem.blocks.count(), knob("WAVES", 1) * cuda.multiprocessors * resident_blocks(Columns)));
  start(cuda, "fused matmul",
        s.transpose_b ? fused_matmul<Type, Columns, Sum::along>
                      : fused_matmul<Type, Columns, Sum::down>,
        {blocks, kMatmulThreads, sizeof(Shared<Columns>)}, problem);
}

template <DType Type>
void start_typed(const Cuda& cuda, const FusedMatmul& args) {
  int columns = args.columns;
  if (columns == 0) {
    columns = Blocks{args.product.shape, 128}.count() <= knob("NARROW", 66) ? 64 : 128;
  }
  if (columns == 64) return start_blocks<Type, 64>(cuda, args);
  if (columns == 128) return start_blocks<Type, 128>(cuda, args);
  start_blocks<Type, 256>(cuda, args);
}

}  // namespace

bool can_run(const Cuda& cuda, const FusedMatmul& args) {
  const Matmul& product = args.product;
  return can_pipeline(cuda, product) && !product.shape.transpose_a && !product.c.accumulate &&
         product.c.dtype == product.a.dtype && can_map(product.bias.data, 1, product.shape.n);
}

bool is_faster(const Cuda& /*cuda*/, const FusedMatmul& args) {
  return epilogue_of(args) != Epilogue::none || describe(args).flops < 1e9 * knob("OWNGF", 5);
}

void run(const Cuda& cuda, const FusedMatmul& args) {
  if (args.product.a.dtype == DType::bf16) {
    start_typed<DType::bf16>(cuda, args);
  } else {
    start_typed<DType::fp16>(cuda, args);
  }
}

}  // namespace hs::kernels
