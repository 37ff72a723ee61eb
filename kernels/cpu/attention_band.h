// The softmax of a band of queries, forward and backward. Its matrices are [keys, kBand], with a
// query in each lane of a vector, so that no sum or maximum has to cross lanes.
#pragma once

#include "kernels/attention_mask.h"
#include "kernels/cpu/small_gemm.h"
#include "kernels/cpu/vectors.h"

namespace hs::kernels::cpu {

inline constexpr int kBand = kColumnMultiple;

/// Queries [first, first + rows) of one head, against the keys that any of them may see.
class Band {
 public:
  Band(const AttentionProblem& problem, const HeadMask<true>& mask, int64_t head, int first_query)
      : first(first_query),
        rows(std::min(kBand, static_cast<int>(problem.queries) - first)),
        first_key(std::min(mask.keys_begin(first), end_of_keys(mask) - 1) / kRowMultiple *
                  kRowMultiple),
        keys(round_up(end_of_keys(mask) - first_key, kRowMultiple)),
        p_(problem),
        mask_(mask),
        first_of_all_(head * problem.queries + first) {
    for (int i = 0; i < kBand; ++i) {
      begins_[i] = mask.keys_begin(first + i);
      ends_[i] = mask.keys_end(first + i, first + i + 1);
    }
  }

  Product matrix(float* data) const { return {data, keys, kBand, kBand}; }

  /// Turns products into scores, which are -infinity where a query does not see a key.
  void score(float* products) const {
    each_element([&, scale = p_.scale](int64_t at, int key, int64_t i) {
      const float seen = key < ends_[i] ? products[at] * scale : -INFINITY;
      products[at] = key >= begins_[i] ? seen : -INFINITY;
    });
    if (mask_.has_bias()) add_bias(products);
    if (mask_.has_documents()) separate_documents(products);
  }

  /// Turns scores into weights. `log_sum_exp` is the whole problem's.
  void softmax(float* scores, float* log_sum_exp) const {
    Lanes maxima;
    maxima.fill(std::numeric_limits<float>::lowest());  // finite, for a query that sees nothing
    each_element([&](int64_t at, int, int64_t i) { maxima[i] = larger(maxima[i], scores[at]); });
    Lanes totals{};
    each_element([&](int64_t at, int, int64_t i) {
      scores[at] = exponential(scores[at] - maxima[i]);
      totals[i] += scores[at];
    });
    for (int i = 0; i < rows; ++i) {
      log_sum_exp[first_of_all_ + i] = totals[i] == 0 ? INFINITY : maxima[i] + std::log(totals[i]);
    }
    Lanes shares;
    each(kBand, [&](int64_t i) { shares[i] = totals[i] == 0 ? 0 : 1 / totals[i]; });
    each_element([&](int64_t at, int, int64_t i) { scores[at] *= shares[i]; });
  }

  /// The same, given the log-sum-exp.
  void softmax_again(float* scores, const float* log_sum_exp) const {
    Lanes logs{};
    std::copy_n(log_sum_exp + first_of_all_, rows, logs.begin());
    each_element([&](int64_t at, int, int64_t i) {
      scores[at] = exponential(log_weight(scores[at], logs[i]));
    });
  }

  /// Turns the gradients of the weights into those of the scores.
  void softmax_backward(const float* weights, float* gradients) const {
    Lanes expected{};
    each_element([&](int64_t at, int, int64_t i) { expected[i] += weights[at] * gradients[at]; });
    each_element([&](int64_t at, int, int64_t i) {
      gradients[at] = weights[at] * (gradients[at] - expected[i]);
    });
  }

  /// Writes what dropout multiplies each weight by.
  void draw(const DropoutMask dropout, float* kept) const {
    each_element(
        [=, first_query = first_of_all_, stride = p_.keys](int64_t at, int key, int64_t i) {
          kept[at] = dropout((first_query + i) * stride + key);
        });
  }

  /// Copies what is seen into the whole problem's [batch, heads, queries, keys].
  void copy_out(const float* from, float* to) const {
    each_seen(
        [&](int64_t at, int key, int i) { to[(first_of_all_ + i) * p_.keys + key] = from[at]; });
  }

  const int first;
  const int rows;
  const int64_t first_key;
  const int64_t keys;

 private:
  struct alignas(64) Lanes : std::array<float, kBand> {};

  /// A band that sees nothing still has a key, so that no product is empty.
  int end_of_keys(const HeadMask<true>& mask) const {
    return std::max(1, mask.keys_end(first, first + rows));
  }

  /// Calls `body(index in a matrix, key, lane)`, for all lanes at once.
  template <class Body>
  [[gnu::always_inline]] void each_element(Body body) const {
    for (int64_t row = 0; row < keys; ++row) {
      const auto key = static_cast<int>(first_key + row);
      each(kBand, [&](int64_t i) { body(row * kBand + i, key, i); });
    }
  }

  /// The same one by one, and only within the lengths, the causal rule and the window.
  template <class Body>
  void each_seen(Body body) const {
    for (int i = 0; i < rows; ++i) {
      for (int key = begins_[i]; key < ends_[i]; ++key) body((key - first_key) * kBand + i, key, i);
    }
  }

  void add_bias(float* scores) const {
    each_seen([&](int64_t at, int key, int i) { scores[at] += mask_.bias(first + i, key); });
  }

  void separate_documents(float* scores) const {
    std::array<int32_t, kBand> documents{};
    std::copy_n(mask_.query_documents() + first, rows, documents.begin());
    for (int64_t key = first_key; key < std::min(first_key + keys, p_.keys); ++key) {
      each(kBand, [&documents, row = scores + (key - first_key) * kBand,
                   document = mask_.key_documents()[key]](int64_t i) {
        row[i] = documents[i] == document ? row[i] : -INFINITY;
      });
    }
  }

  const AttentionProblem& p_;
  const HeadMask<true>& mask_;
  int64_t first_of_all_;  // the band's first query, counted through every head
  // Each query sees the keys from its begin up to its end.
  alignas(64) std::array<int, kBand> begins_;
  alignas(64) std::array<int, kBand> ends_;
};

}  // namespace hs::kernels::cpu
