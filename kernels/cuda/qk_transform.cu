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
  __device__ Halves operator+(float x) const { return {first + x, second + x}; }
  __device__ Halves operator*(float x) const { return {first * x, second * x}; }
  __device__ float dot(const Halves& x) const { return total(first * x.first + second * x.second); }
};

/// The elements at the start of a head that RoPE pairs up. Without RoPE, all are paired.
__host__ __device__ int paired_width(const TransformHeads& args) {
  return args.transform.rotates() ? 2 * args.transform.rope.pairs
                                  : static_cast<int>(args.shape.head_size);
}

/// The threads that hold so many elements.
__host__ __device__ int threads_for(int width) { return (width + 2 * kPack - 1) / (2 * kPack); }

/// Where that part lies in a head. The elements that RoPE leaves out are a second run, with halves
/// and threads of its own. The second half of an odd run is the shorter.
struct Columns {
  __device__ explicit Columns(const TransformHeads& args) {
    const int paired = paired_width(args);
    const auto thread = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
    const bool is_rest = thread >= threads_for(paired);
    start = is_rest ? paired : 0;
    size = is_rest ? static_cast<int>(args.shape.head_size) - paired : paired;
    half = (size + 1) / 2;
    first = (is_rest ? thread - threads_for(paired) : thread) * kPack;
  }

  /// Zeros unless the head `exists`.
  template <class Access = AnyPacks>
  __device__ Halves read(Input from, int64_t head, bool exists = true) const {
    const int64_t at = head + start + first;
    return {load<Access>(from, at, exists ? Access::valid(first, half) : 0),
            load<Access>(from, at + half, exists ? Access::valid(first + half, size) : 0)};
  }

  template <class Access = AnyPacks>
  __device__ void write(Output to, int64_t head, const Halves& x) const {
    store<Access>(to, head + start + first, Access::valid(first, half), x.first);
    store<Access>(to, head + start + first + half, Access::valid(first + half, size), x.second);
  }

  int start;
  int size;
  int half;
  int first;
};

/// RoPE at one token's position, or its backward.
struct Rotation {
  __device__ void set(const TransformHeads& args, int64_t token, int first_pair) {
    const RopeAngles& rope = args.transform.rope;
    const float position = args.position(token);
    const float* table = rope.table_of(token);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const int pair = min(first_pair + i, rope.pairs - 1);
      sincosf(position * (table ? table[pair] : rope.frequencies(pair)), &sines[i], &cosines[i]);
    }
    sines = sines * rope.amplitude;
    cosines = cosines * rope.amplitude;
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

/// One thread's work. The whole block takes the same number of heads, so that it can reduce. Those
/// that do not exist are zeros.
template <class Access>
struct Worker {
  __device__ void forward(int64_t at, int64_t raw_at, bool exists) {
    Halves x = own.read<Access>(args.x, at, exists);
    if (exists && blockIdx.z < 2) own.write<Access>(args.raw, raw_at, x);
    if (section.norm.data) x = x * inverse_rms(row_sum(x.dot(x))) * weight;
    if (exists) own.write<Access>(args.y, at, rotates ? rotation(x) : x);
  }

  __device__ void backward(int64_t at, int64_t raw_at, bool exists) {
    const Halves x =
        own.read<Access>({args.raw.data, args.raw.dtype}, raw_at, exists && section.norm.data);
    Halves g = own.read<Access>(args.x, at, exists);
    if (rotates) g = rotation(g);
    if (section.norm.data) {
      const Halves weighted = g * weight;
      const float2 sums = row_sum(float2{x.dot(x), x.dot(weighted)});
      const float r = exists ? inverse_rms(sums.x) : 0;
      dweight = dweight + g * x * r;
      g = (weighted + x * (-sums.y * share * r * r)) * r;
    }
    if (exists) own.write<Access>(args.y, at, g);
  }

  __device__ float inverse_rms(float squares) const {
    return rsqrtf(squares * share + args.transform.eps);
  }

  const TransformHeads& args;
  const Section section{args.shape, args.transform, blockIdx.z};
  const Columns own{args};
  const bool rotates = section.rotates && own.start == 0;
  const float share = 1 / static_cast<float>(args.shape.head_size);
  const Halves weight = own.read(section.norm, 0) + args.transform.gain_offset;
  Rotation rotation{};
  Halves dweight{};
};

template <class Access, bool Backward>
__global__ void __launch_bounds__(kRowBlockThreads, 2)
    transform_heads(const __grid_constant__ TransformHeads args) {
  await_earlier_kernels();
  const QkvShape& s = args.shape;
  Worker<Access> worker{args};
  const Section& section = worker.section;
  const int64_t stride = int64_t{gridDim.x} * blockDim.y;
  for (int64_t first = int64_t{blockIdx.x} * blockDim.y; first < section.rows; first += stride) {
    const int64_t row = min(first + threadIdx.y, section.rows - 1);
    const int64_t token = row / section.groups;
    const int first_head = static_cast<int>(row - token * section.groups) * kHeadsPerRow;
    if (worker.rotates) worker.rotation.set(args, token, worker.own.first);
#pragma unroll 1
    for (int i = 0; i < min(kHeadsPerRow, section.heads); ++i) {
      const bool exists = first + threadIdx.y == row && first_head + i < section.heads;
      const int64_t column = section.column + (first_head + i) * s.head_size;
      const int64_t at = token * s.packed_width() + column;
      const int64_t raw_at = token * s.qk_width() + column;
      Backward ? worker.backward(at, raw_at, exists) : worker.forward(at, raw_at, exists);
    }
  }
  float* parts = blockIdx.z == 0 ? args.dq_norm_parts : args.dk_norm_parts;
  if (!Backward || !section.norm.data || !parts) return;
  const Halves sums{column_sum(worker.dweight.first), column_sum(worker.dweight.second)};
  if (threadIdx.y == 0) worker.own.write({parts}, blockIdx.x * s.head_size, sums);
}

}  // namespace

void run(const Cuda& cuda, const TransformHeads& args) {
  const QkvShape& s = args.shape;
  const int paired = paired_width(args);
  const int rest = static_cast<int>(s.head_size) - paired;
  const int64_t packs = threads_for(paired) + threads_for(rest);
  const unsigned threads =
      std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(packs, kRowBlockThreads)));
  const dim3 block{threads, kRowBlockThreads / threads};
  // Without parts to write, there are blocks for all the rows of the queries, the largest section.
  const bool has_parts = args.dq_norm_parts || args.dk_norm_parts;
  const dim3 blocks(has_parts ? args.parts : row_grid(Section{s, {}, 0}.rows, block),
                    ceil_div(packs, threads), args.x.data == args.y.data ? 2 : 3);
  const bool has_whole_packs = paired % (2 * kPack) == 0 && rest % (2 * kPack) == 0;
  with_access(
      has_whole_packs ? kPack : 1, {args.x, as_input(args.y), as_input(args.raw)},
      [&]<class Access>(Access) {
        start(cuda, "qk transform",
              args.is_backward ? transform_heads<Access, true> : transform_heads<Access, false>,
              {blocks, block}, args);
      });
}

}  // namespace hs::kernels
