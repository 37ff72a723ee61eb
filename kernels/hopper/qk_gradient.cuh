// The gradient of a tile of queries or keys, on its way back through the scale, RoPE and QK-norm.
#pragma once

#include "kernels/hopper/attention.cuh"
#include "kernels/hopper/rotation.cuh"
#include "kernels/hopper/side_inputs.cuh"

namespace hs::kernels::hopper {

/// A tile of tokens in one head.
struct HeadTile {
  int batch;
  int head;
  int tile;
};

class QkGradient {
 public:
  QkGradient(const AttentionBackward& pass, Part part)
      : dx_(pass.problem, part, part == Part::queries ? pass.dx.q : pass.dx.k),
        raw_stride_(static_cast<int>(pass.problem.width() + pass.problem.kv_width())),
        heads_(
            static_cast<int>(part == Part::queries ? pass.problem.heads : pass.problem.kv_heads)),
        scale_(pass.problem.scale),
        gain_offset_(pass.applied.transform.gain_offset),
        eps_(pass.applied.transform.eps),
        rope_(pass.applied.transform.rope) {
    const AppliedQkTransform& applied = pass.applied;
    if (!applied.raw.data) return;
    const bool is_query = part == Part::queries;
    raw_ = static_cast<const uint16_t*>(applied.raw.data) + (is_query ? 0 : pass.problem.width());
    weight_ = is_query ? applied.transform.q_norm : applied.transform.k_norm;
    dweight_parts_ = is_query ? applied.dq_norm_parts : applied.dk_norm_parts;
  }

  /// Two threads share a token.
  __device__ void prefetch(HeadTile at) const {
    const auto thread = static_cast<int>(threadIdx.x % kWarpgroup);
    const int column = thread % 2 * kTile;
    if (!weight_.data || !dx_.has(at.tile * kTile + thread / 2, column)) return;
    cuda::prefetch_line(raw_of(at) + thread / 2 * raw_stride_ + column);
  }

  /// `staging` is tiles that the warpgroup has finished with.
  template <DType Type, int Tiles>
  __device__ void store(Fragment<Tiles * kTile>& sums, HeadTile at, Tile (&staging)[Tiles]) const {
    const int tokens = dx_.length - at.tile * kTile;
    if (tokens <= 0) return;
    if constexpr (Tiles > 2) {  // too few warps to hide the transform, so a later kernel has it
      scale(sums, scale_);
    } else {
      scale_and_invert<Type>(sums, at, tokens, staging);
    }
    dx_.store<Type>(sums, staging[0], at.batch, at.head, at.tile);
  }

 private:
  template <DType Type, int Tiles>
  __device__ void scale_and_invert(Fragment<Tiles * kTile>& sums, HeadTile at, int tokens,
                                   Tile (&staging)[Tiles]) const {
    const StagedRows<Type, Tiles> raw{staging};
    if (weight_.data) raw.fetch(raw_of(at), raw_stride_, tokens, dx_.head_size);
    const ColumnValues<Tiles> gains{weight_, dx_.head_size, gain_offset_};
    scale(sums, scale_);
    if (rope_.period > 0) {
      rotate(sums, rope_, at.batch * dx_.length + at.tile * kTile, dx_.head_size, dx_.head_size,
             -1);
    }
    if (weight_.data) through_norm(sums, raw, gains, at);
  }

  __device__ const uint16_t* raw_of(HeadTile at) const {
    const int64_t token = int64_t{at.batch} * dx_.length + at.tile * kTile;
    return raw_ + token * raw_stride_ + at.head * dx_.head_size;
  }

  template <DType Type, int Tiles>
  __device__ void through_norm(Fragment<Tiles * kTile>& dy, const StagedRows<Type, Tiles>& raw,
                               const ColumnValues<Tiles>& gains, HeadTile at) const {
    float squares[2]{};
    float along[2]{};
    raw.await();
    raw.for_each(gains, [&](int i, float x, float gain) {
      squares[dy.side(i)] += x * x;
      along[dy.side(i)] += x * gain * dy[i];
    });
    const float share = __fdividef(1, static_cast<float>(dx_.head_size));
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const bool exists = at.tile * kTile + dy.row(side) < dx_.length;
      const float inverse_rms = rsqrtf(cuda::sum_of_row(squares[side]) * share + eps_);
      along[side] =
          -cuda::sum_of_row(along[side]) * share * inverse_rms * inverse_rms * inverse_rms;
#pragma unroll
      for (int i = 0; i < dy.kSize; ++i) {
        if (dy.side(i) == side) dy[i] = exists ? dy[i] * inverse_rms : 0;
      }
    }
    if (dweight_parts_) store_part(dy, raw, at);
    raw.for_each(gains,
                 [&](int i, float x, float gain) { dy[i] = dy[i] * gain + x * along[dy.side(i)]; });
  }

  /// Each warp has one.
  template <DType Type, int Tiles>
  __device__ void store_part(const Fragment<Tiles * kTile>& dy, const StagedRows<Type, Tiles>& raw,
                             HeadTile at) const {
    static_assert(AppliedQkTransform::kPartsOfATile * kWarpRows == kTile);
    const unsigned thread = fresh_thread_index();
    const int64_t tile =
        (int64_t{at.batch} * heads_ + at.head) * ((dx_.length + kTile - 1) / kTile) + at.tile;
    float* part = dweight_parts_ +
                  (tile * AppliedQkTransform::kPartsOfATile + thread / cuda::kWarp) * dx_.head_size;
#pragma unroll
    for (int across = 0; across < Tiles; ++across) {
      const float2 pair = raw.sum_columns(across, [&](int i, float x) { return dy[i] * x; });
      const int column = across * kTile + 2 * static_cast<int>(thread % cuda::kWarp);
      if (column < dx_.head_size) *reinterpret_cast<float2*>(part + column) = pair;
    }
  }

  HeadsOutput dx_;
  const uint16_t* raw_ = nullptr;
  int raw_stride_;
  int heads_;
  float scale_;
  float gain_offset_;
  float eps_;
  RopeAngles rope_;
  Input weight_;
  float* dweight_parts_ = nullptr;
};

}  // namespace hs::kernels::hopper
