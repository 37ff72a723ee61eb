// A row of threads holds a head, and each thread a pack from both of its halves, so RoPE needs no
// exchange and the norm one reduction. Sines cost more than the bytes of one head do, so a row
// takes several heads of a token. blockIdx.z says whether those are queries, keys or values.
#include <bit>

#include "kernels/cuda/rows.cuh"
#include "kernels/qk_transform.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kHeadsPerRow = 4;

/// A thread's part of a head.
struct Halves {
  Pack first;
  Pack second;

  __device__ Halves operator*(const Halves& x) const {
    return {first * x.first, second * x.second};
  }
  __device__ Halves operator+(const Halves& x) const {
    return {first + x.first, second + x.second};
  }
  __device__ Halves operator*(float x) const { return {first * x, second * x}; }
  __device__ float dot(const Halves& x) const { return total(first * x.first + second * x.second); }
};

/// Where that part lies in a head. The second half of an odd head is the shorter.
struct Columns {
  __device__ explicit Columns(int64_t head_size)
      : size(static_cast<int>(head_size)),
        half((size + 1) / 2),
        first(static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * kPack) {}

  /// Zeros unless the head `exists`.
  template <class Access = AnyPacks>
  __device__ Halves read(Input from, int64_t head, bool exists = true) const {
    const int64_t at = head + first;
    return {load<Access>(from, at, exists ? Access::valid(first, half) : 0),
            load<Access>(from, at + half, exists ? Access::valid(first + half, size) : 0)};
  }

  template <class Access = AnyPacks>
  __device__ void write(Output to, int64_t head, const Halves& x) const {
    store<Access>(to, head + first, Access::valid(first, half), x.first);
    store<Access>(to, head + first + half, Access::valid(first + half, size), x.second);
  }

  int size;
  int half;
  int first;
};

/// RoPE at one position. A negative one undoes it.
struct Rotation {
  __device__ void set(float position, const RopeFrequencies& frequencies, int first_pair) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      sincosf(position * frequencies(first_pair + i), &sines[i], &cosines[i]);
    }
  }

  __device__ Halves operator()(const Halves& x) const {
    return {x.first * cosines + x.second * sines * -1, x.second * cosines + x.first * sines};
  }

  Pack sines;
  Pack cosines;
};

/// The queries, the keys or the values, cut into rows of kHeadsPerRow heads.
struct Section {
  __host__ __device__ Section(const QkvShape& s, const QkTransform& t, unsigned index)
      : heads(static_cast<int>(index == 0 ? s.heads : s.kv_heads)),
        groups((heads + kHeadsPerRow - 1) / kHeadsPerRow),
        rows(s.tokens() * groups),
        column(index == 0 ? 0 : s.width() + (index - 1) * s.kv_width()),
        norm(index == 0 ? t.q_norm : (index == 1 ? t.k_norm : Input{})),
        rotates(index < 2 && t.rotates()) {}

  int heads;
  int groups;
  int64_t rows;
  int64_t column;
  Input norm;
  bool rotates;
};

/// Calls `body(token, column, exists, rotation)` for each head of this thread's rows. The whole
/// block makes the same number of calls, so `body` may reduce.
template <class Position, class Body>
__device__ void for_each_head(const Section& section, const Columns& own, const RopeAngles& rope,
                              const Position& position, const Body& body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.y;
  for (int64_t first = int64_t{blockIdx.x} * blockDim.y; first < section.rows; first += stride) {
    const int64_t row = min(first + threadIdx.y, section.rows - 1);
    const int64_t token = row / section.groups;
    const int first_head = static_cast<int>(row - token * section.groups) * kHeadsPerRow;
    Rotation rotation{};
    if (section.rotates) rotation.set(position(token), rope.frequencies, own.first);
#pragma unroll 1
    for (int i = 0; i < min(kHeadsPerRow, section.heads); ++i) {
      const bool exists = first + threadIdx.y == row && first_head + i < section.heads;
      body(token, section.column + int64_t{first_head + i} * own.size, exists, rotation);
    }
  }
}

template <class Access>
__global__ void __launch_bounds__(kRowBlockThreads, 2) transform_heads(QkTransformForward args) {
  await_earlier_kernels();
  const QkvShape& s = args.shape;
  const Section section{s, args.transform, blockIdx.z};
  const Columns own{s.head_size};
  const Halves weight = own.read(section.norm, 0);
  for_each_head(
      section, own, args.transform.rope, [&](int64_t token) { return args.position(token); },
      [&](int64_t token, int64_t column, bool exists, const Rotation& rotation) {
        const int64_t at = token * s.packed_width() + column;
        Halves x = own.read<Access>(args.x, at, exists);
        if (exists && blockIdx.z < 2) own.write<Access>(args.raw, token * s.qk_width() + column, x);
        if (section.norm.data) {
          const float mean_square = row_sum(x.dot(x)) / static_cast<float>(own.size);
          x = x * rsqrtf(mean_square + args.transform.eps) * weight;
        }
        if (exists) own.write<Access>(args.y, at, section.rotates ? rotation(x) : x);
      });
}

template <class Access>
__global__ void __launch_bounds__(kRowBlockThreads, 2) head_gradients(QkTransformBackward args) {
  await_earlier_kernels();
  const QkvShape& s = args.shape;
  const RopeAngles& rope = args.transform.rope;
  const Section section{s, args.transform, blockIdx.z};
  const Columns own{s.head_size};
  const Halves weight = own.read(section.norm, 0);
  Halves dweight{};
  for_each_head(
      section, own, rope, [&](int64_t token) { return -rope.position(token); },
      [&](int64_t token, int64_t column, bool exists, const Rotation& rotation) {
        const int64_t at = token * s.packed_width() + column;
        const Halves x =
            own.read<Access>(args.raw, token * s.qk_width() + column, exists && section.norm.data);
        Halves g = own.read<Access>(args.dy, at, exists);
        if (section.rotates) g = rotation(g);
        if (section.norm.data) {
          const Halves weighted = g * weight;
          const float2 sums = row_sum(float2{x.dot(x), x.dot(weighted)});
          const float share = 1 / static_cast<float>(own.size);
          const float r = exists ? rsqrtf(sums.x * share + args.transform.eps) : 0;
          dweight = dweight + g * x * r;
          g = (weighted + x * (-sums.y * share * r * r)) * r;
        }
        if (exists) own.write<Access>(args.dx, at, g);
      });
  float* parts = blockIdx.z == 0 ? args.dq_norm_parts : args.dk_norm_parts;
  if (!section.norm.data || !parts) return;
  dweight = {column_sum(dweight.first), column_sum(dweight.second)};
  if (threadIdx.y == 0) own.write({parts}, int64_t{blockIdx.x} * own.size, dweight);
}

/// With a block for every blockDim.y rows of the queries, which are the largest section.
Grid grid_for(const QkvShape& s, bool is_in_place) {
  const int64_t packs = ceil_div(s.head_size, 2 * kPack);
  const unsigned threads =
      std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(packs, kRowBlockThreads)));
  const dim3 block{threads, kRowBlockThreads / threads};
  return {{row_grid(Section{s, {}, 0}.rows, block), static_cast<unsigned>(ceil_div(packs, threads)),
           is_in_place ? 2U : 3U},
          block};
}

/// Both halves of a head are whole packs only if it has an even size.
int64_t half_width(const QkvShape& s) { return s.head_size % 2 == 0 ? s.head_size / 2 : 1; }

}  // namespace

void run(const Cuda& cuda, const QkTransformForward& args) {
  const Grid grid = grid_for(args.shape, args.x.data == args.y.data);
  with_access(half_width(args.shape), {args.x, as_input(args.y), as_input(args.raw)},
              [&]<class Access>(Access) {
                start(cuda, "qk transform", transform_heads<Access>, grid, args);
              });
}

void run(const Cuda& cuda, const QkTransformBackward& args) {
  Grid grid = grid_for(args.shape, args.dy.data == args.dx.data);
  if (args.transform.normalizes()) grid.blocks.x = static_cast<unsigned>(args.parts);
  with_access(half_width(args.shape), {args.dy, as_input(args.dx), args.raw},
              [&]<class Access>(Access) {
                start(cuda, "qk transform backward", head_gradients<Access>, grid, args);
              });
}

}  // namespace hs::kernels
