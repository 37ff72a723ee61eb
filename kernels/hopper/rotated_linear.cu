#include "kernels/fused_matmul.h"
#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/rotation.cuh"

namespace hs::kernels {

using namespace hopper;

namespace {

template <DType Type>
struct Rotated : EpilogueOf<RotatedLinear, Sum::along> {
  __device__ Rotated(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at}, biases{given.product.bias.data, pieces.n, at.column} {}

  __device__ void finish(PieceSums& sums, Tile& scratch) const {
    biases.add_to<Type>(sums);
    const QkvShape& s = args.shape;
    const int before_values = static_cast<int>(s.width() + s.kv_width()) - corner.column;
    if (before_values > 0) {
      rotate(sums, args.angles, corner.row, static_cast<int>(s.head_size), before_values, 1);
    }
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      packs(across).store(args.product.c.data, narrow<Type>(sums, across), scratch);
    }
  }

  Biases biases;
};

}  // namespace

bool can_run(const Cuda& cuda, const RotatedLinear& args) {
  return is_plain_linear(cuda, args.product) && can_rotate(args.shape.head_size);
}

void run(const Cuda& cuda, const RotatedLinear& args) {
  start_ping_pong(cuda, "rotated linear", ping_pong_for<Rotated>(args.product.a.dtype),
                  PingPongProduct{args.product}, args);
}

void run(const Cuda& cuda, const InFp8<RotatedLinear>& fp8) {
  start_ping_pong(cuda, "fp8 rotated linear", ping_pong<Fp8Format::e4m3, Rotated<DType::bf16>>,
                  PingPongProduct{fp8.args.product, fp8}, fp8.args);
}

}  // namespace hs::kernels
