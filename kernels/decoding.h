// What generation does between two steps of the model. It stays on the device, so that several
// steps need nothing of the host.
#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// The most steps between two looks of the host.
inline constexpr int kStepsOfARound = 8;

struct DecodingRow {
  /// Its text, among those of all rows. There is room after it for what it draws.
  int64_t first;
  int32_t length;
  /// The tokens that the model has written of the whole completion.
  int32_t written;
  /// The steps of this round that it has taken, and that it may take.
  int32_t step;
  int32_t steps;
  /// The random number of each.
  double fractions[kStepsOfARound];
};

struct TokenList {
  const int32_t* ids = nullptr;
  int32_t count = 0;
};

/// Adds each row's drawn token to its text, and makes it the input of the next step. A row that has
/// ended keeps its inputs, so further steps write again what the cache holds already.
struct Advance {
  int64_t count;
  DecodingRow* rows;
  int32_t* texts;
  const int32_t* drawn;
  TokenList end_tokens;
  int32_t* ids;
  int32_t* positions;
  double* fractions;

  HS_HOST_DEVICE void operator()(int64_t index) const {
    DecodingRow& row = rows[index];
    if (row.step >= row.steps) return;
    const int32_t id = drawn[index];
    texts[row.first + row.length++] = id;
    ++row.written;
    bool has_ended = ++row.step == row.steps || id < 0;
    for (int32_t i = 0; i < end_tokens.count; ++i) has_ended |= id == end_tokens.ids[i];
    if (has_ended) {
      row.steps = 0;
      return;
    }
    ids[index] = id;
    ++positions[index];
    fractions[index] = row.fractions[row.step];
  }
};

/// The rules that depend on the text so far, as transformers applies them.
struct LogitRules {
  int64_t count;
  const DecodingRow* rows;
  const int32_t* texts;
  float* logits;  // [count, classes]
  int64_t classes;
  /// Scratch memory, with a place for each of `texts`.
  float* originals;

  float repetition_penalty;
  int64_t no_repeat_ngram_size;
  int64_t min_tokens;
  int64_t min_length;
  TokenList end_tokens;
  /// The runs of tokens that are never completed, one after the other, and where each ends.
  const int32_t* banned;
  TokenList banned_ends;

  /// Each of `workers` calls it for a row: the threads of a block, or one on the CPU.
  HS_HOST_DEVICE void apply(int64_t index, int worker, int workers) const {
    const DecodingRow& row = rows[index];
    const int32_t* text = texts + row.first;
    float* own = logits + index * classes;
    const auto has_logit = [&](int32_t id) { return id >= 0 && id < classes; };
    const auto share_out = [&](int64_t items, const auto& body) {
      for (int64_t i = worker; i < items; i += workers) body(i);
    };
    // All the logits are read before any is changed, so a token that repeats is penalized once.
    share_out(row.length, [&](int64_t i) {
      if (has_logit(text[i])) originals[row.first + i] = own[text[i]];
    });
    await_workers();
    share_out(row.length, [&](int64_t i) {
      if (has_logit(text[i])) own[text[i]] = penalized(originals[row.first + i]);
    });
    await_workers();

    const auto ban_last_of = [&](const int32_t* tokens, int64_t size) {
      constexpr float kNever = -1e30F;  // the draw takes an infinite logit for an overflow
      if (size > 0 && has_logit(tokens[size - 1]) && ends_with(text, row.length, tokens, size - 1))
        own[tokens[size - 1]] = kNever;
    };
    share_out(no_repeat_ngram_size > 0 ? row.length - no_repeat_ngram_size + 1 : 0,
              [&](int64_t i) { ban_last_of(text + i, no_repeat_ngram_size); });
    share_out(banned_ends.count, [&](int64_t i) {
      const int32_t first = i == 0 ? 0 : banned_ends.ids[i - 1];
      ban_last_of(banned + first, banned_ends.ids[i] - first);
    });
    const bool may_end = row.written >= min_tokens && row.length >= min_length;
    share_out(may_end ? 0 : end_tokens.count,
              [&](int64_t i) { ban_last_of(end_tokens.ids + i, 1); });
  }

  HS_HOST_DEVICE static void await_workers() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  HS_HOST_DEVICE float penalized(float logit) const {
    return logit < 0 ? logit * repetition_penalty : logit / repetition_penalty;
  }

  HS_HOST_DEVICE static bool ends_with(const int32_t* text, int64_t length, const int32_t* ending,
                                       int64_t size) {
    if (size > length) return false;
    for (int64_t i = 0; i < size; ++i) {
      if (text[length - size + i] != ending[i]) return false;
    }
    return true;
  }
};

inline void run(const Cpu& /*cpu*/, const Advance& advance) {
  for (int64_t row = 0; row < advance.count; ++row) advance(row);
}

inline void run(const Cpu& /*cpu*/, const LogitRules& rules) {
  for (int64_t row = 0; row < rules.count; ++row) rules.apply(row, 0, 1);
}

void run(const Cuda&, const Advance&);
void run(const Cuda&, const LogitRules&);

}  // namespace hs::kernels
