// When the queries of cached attention are too few to fill the GPU, several blocks share out each
// one's keys, and a second kernel merges what they have mixed.
#pragma once

#include "kernels/cached_attention.h"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels::cuda {

/// A weighted sum of values, and the sum of its weights, both over exp(maximum).
struct Mix {
  __device__ void add(const Mix& other) {
    const float higher = fmaxf(total.maximum, other.total.maximum);
    const float own = fast_exp2((total.maximum - higher) * kLog2E);
    const float others = fast_exp2((other.total.maximum - higher) * kLog2E);
    values = values * own + other.values * others;
    total = {higher, total.sum * own + other.total.sum * others};
  }

  /// A query whose bias hides every key gives zeros.
  __device__ Pack mean() const { return values * (total.sum == 0 ? 0 : 1 / total.sum); }

  Pack values{};
  Exponentials total{-FLT_MAX, 0};
};

/// Takes the results of a grid whose blockIdx.y is the split.
class SplitResults {
 public:
  static int64_t bytes(const CachedAttention& args, int splits) {
    return splits == 1 ? 0 : args.queries() * packs_of(args) * splits * int64_t{sizeof(Mix)};
  }

  SplitResults(const Cuda& cuda, const CachedAttention& args, int splits)
      : y_(args.y),
        queries_(args.queries()),
        head_size_(static_cast<int>(args.problem.head_size)),
        packs_(packs_of(args)),
        splits_(splits),
        parts_(reinterpret_cast<Mix*>(cuda.workspace)) {}

  template <class Access = AnyPacks>
  __device__ void put(int64_t query, int column, const Mix& mix) const {
    if (splits_ == 1) return finish<Access>(query, column, mix);
    parts_[(query * packs_ + column / kPack) * splits_ + blockIdx.y] = mix;
  }

  /// Call it after that grid.
  void merge(const Cuda& cuda) const;
  /// One warp's share of that.
  __device__ void merge_pack(int64_t index) const;

 private:
  static int packs_of(const CachedAttention& args) {
    return static_cast<int>(ceil_div(args.problem.head_size, kPack));
  }

  template <class Access>
  __device__ void finish(int64_t query, int column, const Mix& mix) const {
    store<Access>(y_, query * head_size_ + column, Access::valid(column, head_size_), mix.mean());
  }

  Output y_;
  int64_t queries_;
  int head_size_;
  int packs_;
  int splits_;
  Mix* parts_;  // [queries, packs, splits]
};

}  // namespace hs::kernels::cuda
