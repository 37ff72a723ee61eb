// A tile's 128 columns are whole heads, and the four threads of a row hold all of each.
#include "kernels/hopper/epilogue.cuh"
#include "kernels/hopper/rotation.cuh"

namespace hs::kernels::hopper {
namespace {

/// The RMS norm of each head of Q and K.
template <DType Type>
class HeadNorm {
 public:
  __device__ HeadNorm(const QkvLinear& args, const OutputTile& tile) {
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const int column = column_of_lane(tile, across);
      const bool is_query = column < static_cast<int>(args.shape.width());
      const int within = column & (static_cast<int>(args.shape.head_size) - 1);
      const cuda::Pack pair =
          cuda::load(is_query ? args.transform.q_norm : args.transform.k_norm, within, 2) +
          args.transform.gain_offset;
      even_weights_[across] = pair[0];
      odd_weights_[across] = pair[1];
    }
  }

  __device__ void apply(Accumulator& sums, const QkvLinear& args, const OutputTile& tile) const {
    const int width = static_cast<int>(args.shape.qk_width());
    const int columns = width - tile.corner.column;
    if (columns <= 0) return;
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      TilePacks{tile, across, width, width}.store(args.raw.data, narrow<Type>(sums, across),
                                                  tile.scratch);
    }
    if (args.shape.head_size == 32) {
      normalize<32>(sums, columns, args.transform.eps);
    } else if (args.shape.head_size == 64) {
      normalize<64>(sums, columns, args.transform.eps);
    } else {
      normalize<128>(sums, columns, args.transform.eps);
    }
  }

 private:
  /// The heads in the first `columns`.
  template <int HeadSize>
  __device__ void normalize(Accumulator& sums, int columns, float eps) const {
    constexpr int kShare = HeadSize / 2;  // a thread's elements of a head, in its two rows
#pragma unroll
    for (int first = 0; first < Accumulator::kSize; first += kShare) {
      if (2 * first >= columns) continue;
      float squares[2]{};
#pragma unroll
      for (int i = first; i < first + kShare; ++i) squares[sums.side(i)] += sums[i] * sums[i];
      const auto inverse_rms = [&](float own) {
        return rsqrtf(cuda::sum_of_row(own) * (1.0F / HeadSize) + eps);
      };
      const float factors[2]{inverse_rms(squares[0]), inverse_rms(squares[1])};
#pragma unroll
      for (int i = first; i < first + kShare; i += 4) {
        const float weights[2]{of_columns(even_weights_, i), of_columns(odd_weights_, i)};
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i + j] *= factors[j / 2] * weights[j % 2];
      }
    }
  }

  float even_weights_[2];
  float odd_weights_[2];
};

struct Rope {
  __device__ static void apply(Accumulator& sums, const QkvLinear& args, const OutputTile& tile) {
    const int columns = static_cast<int>(args.shape.qk_width()) - tile.corner.column;
    if (columns <= 0 || !args.transform.rotates()) return;
    rotate(sums, args.transform.rope, tile.corner.row, static_cast<int>(args.shape.head_size),
           columns, 1);
  }
};

Refusal refusal(const Cuda& /*cuda*/, const QkvLinear& args) {
  if (Refusal refusal = ping_pong_refusal(args.product)) return refusal;
  if (!can_rotate(args.shape.head_size))
    return "it runs inside the matmul only for heads of 32, 64 or 128";
  if (!args.transform.rope.is_plain())
    return "partial RoPE, YaRN and LongRoPE cannot run inside the matmul";
  if (!args.transform.q_norm.data != !args.transform.k_norm.data) {
    return "it runs inside the matmul only if both queries and keys have a norm, or neither";
  }
  return {};
}

void run(const Cuda& cuda, const QkvLinear& args) {
  const auto kernel = for_type_of<Pass::forward>(args.product, [&]<auto Type>() {
    constexpr DType kHalf = kHalfOf<Type>;
    return args.transform.normalizes()
               ? linear_then<Type, QkvLinear, HeadNorm<kHalf>, Rope, Store<kHalf>>()
               : linear_then<Type, QkvLinear, Rope, Store<kHalf>>();
  });
  start_ping_pong(cuda, "qkv linear", kernel, {args.product, Pass::forward}, args);
}

}  // namespace

const Kernel<QkvLinear> kQkvLinear{"inside the matmul", Generation::hopper, refusal, {run}};

}  // namespace hs::kernels::hopper
