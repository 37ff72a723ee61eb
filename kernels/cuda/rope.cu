// One read and one write of the tensor. Sines cost more than the bytes of one head do, so a thread
// works out those of eight pairs and uses them for several heads.
#include "kernels/cuda/each_pack.cuh"
#include "kernels/rope.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int64_t kHeadsPerThread = 4;

/// Works on an array of [tokens, groups of heads, pairs rounded up to whole packs].
struct Rotation {
  Rope args;
  int64_t head_groups;
  int64_t padded_pairs;

  __device__ void operator()(int64_t index, int /*count*/) const {
    const QkvShape& s = args.shape;
    const int64_t half = s.head_size / 2;
    const int64_t pair = index % padded_pairs;
    const int64_t first_head = index / padded_pairs % head_groups * kHeadsPerThread;
    const int64_t token = index / padded_pairs / head_groups;
    const int count = valid(pair, half);
    Pack sines;
    Pack cosines;
#pragma unroll
    for (int i = 0; i < kPack; ++i) sincosf(args.angle(token, pair + i), &sines[i], &cosines[i]);

    const int64_t end = min(first_head + kHeadsPerThread, s.all_heads());
    for (int64_t head = first_head; head < end; ++head) {
      const int64_t at = token * s.packed_width() + head * s.head_size + pair;
      const RawPack fetched = fetch(args.x, at + half, count);
      const Pack first = load(args.x, at, count);
      const Pack second = unpack(fetched, args.x.dtype);
      const bool rotates = args.rotates(head);
      store(args.y, at, count, rotates ? first * cosines + second * sines * -1 : first);
      store(args.y, at + half, count, rotates ? second * cosines + first * sines : second);
    }
  }
};

}  // namespace

void run(const Cuda& cuda, const Rope& args) {
  const Rotation rotation{args, ceil_div(args.shape.all_heads(), kHeadsPerThread),
                          round_up(args.shape.head_size / 2, kPack)};
  for_each_pack(cuda, "rope", args.shape.tokens() * rotation.head_groups * rotation.padded_pairs,
                rotation);
}

}  // namespace hs::kernels
