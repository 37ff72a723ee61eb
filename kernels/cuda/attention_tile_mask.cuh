// A HeadMask for whole tiles, on any tensor cores: which tiles to visit, and what to hide in them.
// All the threads of a warp must call these.
#pragma once

#include "kernels/attention_mask.h"
#include "kernels/cuda/fragment.cuh"

namespace hs::kernels::cuda {

struct TokenRange {
  __device__ int first_tile(int size = kFragmentRows) const { return first / size; }
  __device__ int tiles(int size = kFragmentRows) const {
    return first < end ? (end - 1) / size + 1 - first_tile(size) : 0;
  }

  int first;
  int end;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
__device__ inline int warp_min(int value) {
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) {
    value = min(value, __shfl_xor_sync(0xFFFFFFFF, value, lanes));
  }
  return value;
}
__device__ inline int warp_max(int value) { return ~warp_min(~value); }
#else
__device__ inline int warp_min(int value) { return __reduce_min_sync(0xFFFFFFFF, value); }
__device__ inline int warp_max(int value) { return __reduce_max_sync(0xFFFFFFFF, value); }
#endif

/// Calls `body(token, document)` for this lane's tokens, perhaps more than once for the last. It
/// loads `InFlight` at a time, since a block can start nothing else until this is done.
template <int InFlight, class Body>
__device__ void for_each_document(const int32_t* documents, TokenRange tokens, const Body& body) {
#pragma unroll 1
  for (int first = tokens.first; first < tokens.end; first += InFlight * kWarp) {
    const auto token = [&](int i) {
      return min(first + i * kWarp + static_cast<int>(threadIdx.x % kWarp), tokens.end - 1);
    };
    int loaded[InFlight];
#pragma unroll
    for (int i = 0; i < InFlight; ++i) loaded[i] = documents[token(i)];
#pragma unroll
    for (int i = 0; i < InFlight; ++i) body(token(i), loaded[i]);
  }
}

/// The part of `others` that may share a document with one of `own`, so that packed records cost
/// only their own tiles.
__device__ inline TokenRange within_documents(const int32_t* own_documents, TokenRange own,
                                              const int32_t* other_documents, TokenRange others) {
  int lowest = INT32_MAX;
  int highest = INT32_MIN;
  for_each_document<2>(own_documents, own, [&](int /*token*/, int document) {
    lowest = min(lowest, document);
    highest = max(highest, document);
  });
  lowest = warp_min(lowest);
  highest = warp_max(highest);

  TokenRange found{INT32_MAX, 0};
  for_each_document<16>(other_documents, others, [&](int token, int document) {
    if (document >= lowest && document <= highest) found = {min(found.first, token), token + 1};
  });
  return {warp_min(found.first), warp_max(found.end)};
}

/// A bit for each column of a tile.
template <int Columns>
struct ColumnSet {
  static constexpr int kWords = (Columns + kWarp - 1) / kWarp;

  __device__ ColumnSet(int first, int end) {
    const auto below = [](int column) { return __funnelshift_lc(~0U, 0, max(column, 0)); };
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = below(end - i * kWarp) & ~below(first - i * kWarp);
  }

  /// Lane l holds the documents of columns l, l + 32 and so on. The warp votes once for each
  /// document that its lanes ask for, which is seldom more than one.
  __device__ void keep_document(int document, const int (&of_columns)[kWords]) {
    for (unsigned waiting = 0xFFFFFFFF; waiting != 0;) {
      const int asked = __shfl_sync(0xFFFFFFFF, document, __ffs(static_cast<int>(waiting)) - 1);
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const unsigned same = __ballot_sync(0xFFFFFFFF, of_columns[i] == asked);
        if (document == asked) words[i] &= same;
      }
      waiting &= __ballot_sync(0xFFFFFFFF, document != asked);
    }
  }

  uint32_t words[kWords];
};

/// Which of a thread's scores are hidden, in a tile that has a real query and a real key.
template <bool RowsAreKeys, int Columns>
class HiddenScores {
 public:
  using Scores = Fragment<Columns>;

  __device__ HiddenScores(const HeadMask<true>& mask, int first_query, int first_key) {
    const auto document = [&](bool of_key, int token) {
      return of_key ? mask.key_documents()[min(token, mask.keys() - 1)]
                    : mask.query_documents()[min(token, mask.queries() - 1)];
    };
    const auto row = [&](int side) {
      return (RowsAreKeys ? first_key : first_query) + Scores::row(side);
    };
    const int first = RowsAreKeys ? first_query : first_key;
    const auto reach = [&](int token) {
      return RowsAreKeys
                 ? Seen{mask.first_query(token) - first, mask.queries_end(token + 1) - first}
                 : Seen{mask.keys_begin(token) - first, mask.keys_end(token, token + 1) - first};
    };
    Seen seen[]{reach(row(0)), reach(row(1))};
    if (mask.has_documents()) {
      const int of_rows[]{document(RowsAreKeys, row(0)), document(RowsAreKeys, row(1))};
      int of_columns[Seen::kWords];
#pragma unroll
      for (int i = 0; i < Seen::kWords; ++i) {
        of_columns[i] =
            document(!RowsAreKeys, first + i * kWarp + static_cast<int>(threadIdx.x % kWarp));
      }
      seen[0].keep_document(of_rows[0], of_columns);
      seen[1].keep_document(of_rows[1], of_columns);
    }
    constexpr uint32_t kOwnPairs = Columns < kWarp ? 0x0303 : 0x03030303;
#pragma unroll
    for (int i = 0; i < 2 * Seen::kWords; ++i) {
      bits_ |= (~seen[i % 2].words[i / 2] >> Scores::column(0) & kOwnPairs) << 2 * i;
    }
  }

  __device__ void apply(Scores& scores) const {
    if (!__any_sync(0xFFFFFFFF, bits_ != 0)) return;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      if ((bits_ >> (i / 4 % 4 * 8 + i / 16 * 4 + i % 4) & 1) != 0) scores[i] = -INFINITY;
    }
  }

 private:
  using Seen = ColumnSet<Columns>;
  static_assert(Columns == 16 || Columns == 32 || Columns == 64);

  /// Byte b has the four scores in the b-th eight columns, and above them those 32 columns later.
  uint32_t bits_ = 0;
};

/// `HeadMask::apply` on such a tile's scaled products.
template <bool RowsAreKeys, int Columns>
__device__ void mask_tile(const HeadMask<true>& mask, int first_query, int first_key, float factor,
                          Fragment<Columns>& scores) {
  const HiddenScores<RowsAreKeys, Columns> hidden{mask, first_query, first_key};
  scale(scores, factor);
  if (mask.has_bias()) {
#pragma unroll
    for (int i = 0; i < scores.kSize; ++i) {
      const int row = scores.row(scores.side(i));
      const int column = scores.column(i);
      scores[i] += mask.bias(min(first_query + (RowsAreKeys ? column : row), mask.queries() - 1),
                             min(first_key + (RowsAreKeys ? row : column), mask.keys() - 1));
    }
  }
  hidden.apply(scores);
}

}  // namespace hs::kernels::cuda
