#pragma once

#include "kernels/attention.h"

namespace hs::kernels {

/// Which keys each query of one head sees, and what is added to their scores. It is the one
/// definition that all our attention kernels share. Unless `Masked`, it compiles to the bounds and
/// the causal rule alone.
template <bool Masked>
class HeadMask {
 public:
  /// `index` counts query heads through the whole batch.
  HS_HOST_DEVICE HeadMask(const AttentionProblem& p, const MaskInputs& inputs, uint32_t index)
      : queries_(static_cast<int>(p.queries)),
        keys_(static_cast<int>(p.keys)),
        reach_(p.causal ? keys_ - queries_ + 1 : keys_) {
    if constexpr (Masked) {
      start_ = p.window > 0 ? keys_ - queries_ + 1 - p.window : -queries_;
      if (p.window > 0 && !p.causal) reach_ = keys_ - queries_ + p.window;
      const int64_t sequence = index / static_cast<uint32_t>(p.heads);
      if (p.has_lengths) {
        queries_ = inputs.query_lengths[sequence];
        keys_ = inputs.key_lengths[sequence];
      }
      if (p.has_documents) {
        query_documents_ = inputs.query_documents + sequence * p.queries;
        key_documents_ = inputs.key_documents + sequence * p.keys;
      }
      if (p.has_bias()) locate_bias(p.bias, inputs.bias, sequence, index - sequence * p.heads);
    }
  }

  /// Those that are no padding.
  HS_HOST_DEVICE int queries() const { return queries_; }
  HS_HOST_DEVICE int keys() const { return keys_; }

  /// Queries from `first` on see no key before this one.
  HS_HOST_DEVICE int keys_begin(int first) const {
    return Masked && first + start_ > 0 ? first + start_ : 0;
  }

  /// Queries from `first` up to `end` see no key from this one on.
  HS_HOST_DEVICE int keys_end(int first, int end) const {
    if (first >= queries_) return 0;
    const int last_reach = (end < queries_ ? end : queries_) - 1 + reach_;
    return last_reach < 0 ? 0 : (last_reach < keys_ ? last_reach : keys_);
  }

  /// No query before this one sees `key`, or any after it.
  HS_HOST_DEVICE int first_query(int key) const {
    if (key >= keys_) return queries_;
    return key < reach_ ? 0 : key - reach_ + 1;
  }

  /// No query from this one on sees a key before `end`.
  HS_HOST_DEVICE int queries_end(int end) const {
    return Masked && end - start_ < queries_ ? end - start_ : queries_;
  }

  HS_HOST_DEVICE bool has_documents() const { return Masked && key_documents_; }
  HS_HOST_DEVICE bool has_bias() const { return Masked && bias_; }

  /// Of the head's sequence.
  HS_HOST_DEVICE const int32_t* query_documents() const { return query_documents_; }
  HS_HOST_DEVICE const int32_t* key_documents() const { return key_documents_; }

  /// It takes only a query and a key that are no padding.
  HS_HOST_DEVICE float bias(int query, int key) const {
    return bias_[int64_t{query} * bias_row_ + key * bias_column_];
  }

  /// The scaled score plus its bias, or -infinity if the query does not see the key.
  HS_HOST_DEVICE float apply(int query, int key, float score) const {
    if (!reaches(query, key)) return -INFINITY;
    if (has_documents() && query_documents_[query] != key_documents_[key]) return -INFINITY;
    return has_bias() ? score + bias(query, key) : score;
  }

 private:
  /// Whether the lengths, the causal rule and the window let the query see the key.
  HS_HOST_DEVICE bool reaches(int query, int key) const {
    return query < queries_ && key < keys_ && key < query + reach_ &&
           (!Masked || key >= query + start_);
  }

  HS_HOST_DEVICE void locate_bias(const BiasShape& s, const void* bias, int64_t sequence,
                                  int64_t head) {
    const int64_t matrix = (s.batch > 1 ? sequence : 0) * s.heads + (s.heads > 1 ? head : 0);
    bias_ = static_cast<const float*>(bias) + matrix * s.queries * s.keys;
    bias_row_ = s.queries > 1 ? static_cast<int>(s.keys) : 0;
    bias_column_ = s.keys > 1 ? 1 : 0;
  }

  int queries_;
  int keys_;
  int reach_;  // query i sees keys from i + start_ up to i + reach_
  int start_ = 0;
  const int32_t* query_documents_ = nullptr;
  const int32_t* key_documents_ = nullptr;
  const float* bias_ = nullptr;
  int bias_row_ = 0;
  int bias_column_ = 0;
};

/// The logarithm of a weight, from its masked score. Beside a huge bias, such as -1e9 on every key,
/// the log-sum-exp is rounded coarsely, and this could otherwise be far above 0.
HS_HOST_DEVICE inline float log_weight(float score, float log_sum_exp) {
  const float difference = score - log_sum_exp;
  return difference > 0 ? 0 : difference;
}

}  // namespace hs::kernels
