#pragma once

#include "kernels/attention_mask.h"

namespace hs::kernels {

/// A page that a table names holds a multiple of this many tokens, so that no tile of keys spans
/// two.
inline constexpr int kKeysOfATile = 16;

/// Where a cache keeps the keys and values of each sequence's tokens.
struct CachePages {
  Output data;  // [pages, page_size, token_stride]: a token's keys, and then its values
  int32_t pages;
  int32_t page_size;
  int64_t token_stride;
  /// [batch, table_width]. If it is null, sequence i has page i alone.
  const int32_t* table;
  int32_t table_width;
  /// The tokens of each sequence that it holds already.
  int32_t past;
  /// If not null, [batch], in place of `past`.
  const int32_t* lengths;
  BadIndex* bad_length;
  BadIndex* bad_page;

  HS_HOST_DEVICE int32_t capacity() const { return table_width * page_size; }

  /// It is negative, and reported, if it leaves no room for `added` more.
  HS_HOST_DEVICE int32_t length_of(int64_t sequence, int64_t added) const {
    const int32_t length = lengths ? lengths[sequence] : past;
    const int32_t most = capacity() - static_cast<int32_t>(added);
    if (length >= 0 && length <= most) return length;
    *bad_length = {length, most};
    return -1;
  }

  /// One that does not exist is reported, and the first stands in for it.
  HS_HOST_DEVICE int32_t page_at(int64_t sequence, int32_t slot) const {
    const int32_t page = table[sequence * table_width + slot];
    if (page >= 0 && page < pages) return page;
    *bad_page = {page, pages - 1};
    return 0;
  }

  /// Of the token's keys.
  HS_HOST_DEVICE int64_t offset(int64_t sequence, int32_t position) const {
    if (!table) return (sequence * page_size + position) * token_stride;
    const int64_t page = page_at(sequence, position / page_size);
    return (page * page_size + position % page_size) * token_stride;
  }
};

/// Puts `length` tokens of each sequence after those that the cache holds.
struct AppendToCache {
  CachePages cache;
  int64_t batch;
  int64_t length;
  Input x;  // each token's keys and values, `stride` apart
  int64_t stride;
};

struct KeyRange {
  int32_t first;
  int32_t end;
};

/// If the problem is causal, its queries are the tokens after those that the cache counts, and each
/// attends as far as its own token. Otherwise they attend to those that it counts.
struct CachedAttention {
  /// Its keys are all the places that a sequence has in the cache.
  AttentionProblem problem;
  CachePages cache;
  Input q;
  const float* bias;
  Output y;
  /// For a kernel of the table and one query a sequence: its key and value follow it in `q`, and
  /// are yet to be transformed and appended. Without positions of its own, RoPE takes its place.
  bool appends = false;
  QkTransform transform{};

  /// One for each head of each token, in the order of `y`.
  HS_HOST_DEVICE int64_t queries() const { return problem.batch * problem.queries * problem.heads; }
  HS_HOST_DEVICE int64_t added() const { return problem.causal ? problem.queries : 0; }
  int64_t most_keys() const { return cache.lengths ? problem.keys : cache.past + added(); }

  /// Those that the queries of one sequence see together.
  int64_t most_seen() const {
    return problem.window > 0 ? std::min(most_keys(), problem.window + problem.queries)
                              : most_keys();
  }

  HS_HOST_DEVICE KeyRange seen_by(int32_t token, int32_t past) const {
    if (!problem.causal) return {0, past};
    const int32_t end = past + token + 1;
    const int32_t window = problem.window;
    return {window > 0 && end > window ? end - window : 0, end};
  }

  struct Query {
    uint32_t sequence;
    uint32_t head;
    int32_t token;       // among the sequence's new ones
    int64_t offset;      // in `q`
    int64_t key_column;  // in a token of the cache
  };

  HS_HOST_DEVICE Query query(int64_t index) const {
    const AttentionProblem& p = problem;
    // In 32 bits, which a GPU divides several times faster.
    const uint32_t row = static_cast<uint32_t>(index) / static_cast<uint32_t>(p.heads);
    const uint32_t head = static_cast<uint32_t>(index) % static_cast<uint32_t>(p.heads);
    const uint32_t sequence = row / static_cast<uint32_t>(p.queries);
    return {.sequence = sequence,
            .head = head,
            .token = static_cast<int32_t>(row - sequence * static_cast<uint32_t>(p.queries)),
            .offset = row * p.query_stride + head * p.head_size,
            .key_column = head / p.group() * p.head_size};
  }

  /// What is added to the query's score for `key`. The problem must have a bias.
  HS_HOST_DEVICE float bias_of(const Query& query, int32_t key) const {
    const uint32_t head = query.sequence * static_cast<uint32_t>(problem.heads) + query.head;
    return HeadMask<true>{problem, {.bias = bias}, head}.bias(query.token, key);
  }
};

void run(const Cpu&, const AppendToCache&);
void run(const Cuda&, const AppendToCache&);

int64_t workspace_bytes(const Cpu&, const CachedAttention&);
int64_t workspace_bytes(const Cuda&, const CachedAttention&);
void run(const Cpu&, const CachedAttention&);
void run(const Cuda&, const CachedAttention&);

namespace cuda {
extern const Kernel<CachedAttention> kMmaCachedAttention;
}  // namespace cuda

namespace hopper {
extern const Kernel<CachedAttention> kPromptAttention;
}  // namespace hopper

inline auto kernels_for(const CachedAttention& /*args*/) {
  return std::array{&hopper::kPromptAttention, &cuda::kMmaCachedAttention};
}

inline Description describe(const CachedAttention&) { return {"attention"}; }

}  // namespace hs::kernels
