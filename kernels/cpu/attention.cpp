// Each thread takes whole heads, a band of queries at a time: memory is linear in the length, and a
// band stops at its last visible key.
#include <algorithm>
#include <cmath>

#include "kernels/attention_mask.h"
#include "kernels/cpu/arrays.h"
#include "kernels/cpu/gemm.h"

namespace hs::kernels {

using namespace cpu;

namespace {

constexpr int kBand = 32;

ThreadScratch scratch_for(const AttentionProblem& p, int64_t buffers) {
  return {buffers, std::max(p.queries, p.keys) * std::max<int64_t>(p.head_size, kBand)};
}

enum Buffer : uint8_t { kQ, kK, kV, kMixed, kWeights, kDq, kDk, kDv, kDscores };
constexpr int64_t kForwardBuffers = kWeights + 1;
constexpr int64_t kBackwardBuffers = kDscores + 1;

/// A thread's buffers, and the moves of one head's [length, head_size] matrices to and from them.
class Head {
 public:
  Head(const Cpu& cpu, const AttentionProblem& problem, int64_t buffers, int64_t index)
      : cpu_(cpu), p_(problem), scratch_(scratch_for(problem, buffers)), index_(index) {}

  float* buffer(Buffer which) const { return scratch_.get(cpu_, which); }

  float* zeros_for_keys(Buffer which) const {
    std::fill_n(buffer(which), p_.keys * p_.head_size, 0.0F);
    return buffer(which);
  }

  const float* gather(Input from, Part part, Buffer to) const {
    const auto [offset, stride] = p_.place(part, index_);
    float* matrix = buffer(to);
    for (int64_t t = 0; t < p_.length(part); ++t) {
      widen(from, offset + t * stride, p_.head_size, matrix + t * p_.head_size);
    }
    return matrix;
  }

  void scatter(const float* matrix, Output to, Part part) const {
    const auto [offset, stride] = p_.place(part, index_);
    for (int64_t t = 0; t < p_.length(part); ++t) {
      store(to, offset + t * stride, p_.head_size, matrix + t * p_.head_size);
    }
  }

 private:
  const Cpu& cpu_;
  const AttentionProblem& p_;
  ThreadScratch scratch_;
  uint32_t index_;
};

/// Queries [first, first + rows) against keys [0, keys).
struct Band {
  Band(const AttentionProblem& problem, const HeadMask<true>& head_mask, int first_query)
      : p(problem),
        mask(head_mask),
        first(first_query),
        rows(std::min(kBand, static_cast<int>(p.queries) - first)),
        keys(std::max(1, mask.keys_end(first, first + rows))) {}

  /// Row `i` of a [rows, keys] matrix, as far as it can be visible. The rest is set to zero.
  Array visible(float* matrix, int i) const {
    const int64_t count = mask.keys_end(first + i, first + i + 1);
    std::fill(matrix + i * keys + count, matrix + (i + 1) * keys, 0.0F);
    return {matrix + i * keys, count};
  }

  /// Turns the products of row `i` into its weights, and returns its log-sum-exp.
  float softmax(int i, Array row) const {
    if (p.is_masked()) {
      for (int key = 0; key < row.size(); ++key) row[key] = masked(i, key, row[key]);
      if ((row == -INFINITY).all()) {
        row = 0;
        return INFINITY;
      }
    }
    const float maximum = shifted_exp(row * (p.is_masked() ? 1 : p.scale), row);
    const float total = row.sum();
    row /= total;
    return maximum + std::log(total);
  }

  /// The same, given the log-sum-exp.
  void softmax_again(int i, Array row, float log_sum_exp) const {
    if (p.is_masked()) {
      for (int key = 0; key < row.size(); ++key) {
        row[key] = log_weight(masked(i, key, row[key]), log_sum_exp);
      }
    } else {
      row = row * p.scale - log_sum_exp;
    }
    exponentiate(row);
  }

  float masked(int i, int key, float product) const {
    return mask.apply(first + i, key, product * p.scale);
  }

  Product scores(float* matrix) const { return {matrix, rows, keys, keys}; }

  const AttentionProblem& p;
  const HeadMask<true>& mask;
  int first;
  int rows;
  int64_t keys;
};

void drop(const DropoutMask& dropout, int64_t first_index, Array values) {
  for (int64_t j = 0; j < values.size(); ++j) values[j] *= dropout(first_index + j);
}

struct SharedByGroup {
  const float* k;
  const float* v;
  float* dk;
  float* dv;
};

/// Writes the gradient of one head's queries, and adds to those of its keys and values.
void differentiate_head(const Cpu& cpu, const AttentionBackward& args, int64_t index,
                        const SharedByGroup& kv) {
  const AttentionProblem& p = args.problem;
  const int64_t d = p.head_size;
  const DropoutMask dropout{args.key, p.dropout};
  const HeadMask<true> mask{p, args.mask, static_cast<uint32_t>(index)};
  const Head head{cpu, p, kBackwardBuffers, index};
  const auto [k, v, dk, dv] = kv;
  const float* q = head.gather(args.x.q, Part::queries, kQ);
  const float* dy = head.gather(args.dy, Part::mixed, kMixed);
  float* dq = head.buffer(kDq);
  float* weights = head.buffer(kWeights);
  float* dscores = head.buffer(kDscores);
  auto* dbias = static_cast<float*>(args.dbias);

  for (int first = 0; first < p.queries; first += kBand) {
    const Band band{p, mask, first};
    gemm({q + first * d, d}, {k, d, true}, d, band.scores(weights));
    gemm({dy + first * d, d}, {v, d, true}, d, band.scores(dscores));

    for (int i = 0; i < band.rows; ++i) {
      const int64_t query = index * p.queries + first + i;
      Array weight = band.visible(weights, i);
      Array dscore = band.visible(dscores, i);
      band.softmax_again(i, weight, args.log_sum_exp[query]);
      if (args.key) drop(dropout, query * p.keys, dscore);
      const float expected = (weight * dscore).sum();
      if (dbias) Array{dbias + query * p.keys, weight.size()} = weight * (dscore - expected);
      dscore = p.scale * weight * (dscore - expected);
      if (args.key) drop(dropout, query * p.keys, weight);
    }

    gemm({dscores, band.keys}, {k, d}, band.keys, {dq + first * d, band.rows, d, d});
    gemm({dscores, band.keys, true}, {q + first * d, d}, band.rows, {dk, band.keys, d, d, true});
    gemm({weights, band.keys, true}, {dy + first * d, d}, band.rows, {dv, band.keys, d, d, true});
  }
  head.scatter(dq, args.dx.q, Part::queries);
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const AttentionForward& args) {
  return scratch_for(args.problem, kForwardBuffers).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const AttentionBackward& args) {
  return scratch_for(args.problem, kBackwardBuffers).bytes(cpu);
}

void run(const Cpu& cpu, const AttentionForward& args) {
  const AttentionProblem& p = args.problem;
  const int64_t d = p.head_size;
  const DropoutMask dropout{args.key, p.dropout};

  parallel_for(cpu, p.batch * p.heads, p.queries * p.keys, [&](int64_t index) {
    const HeadMask<true> mask{p, args.mask, static_cast<uint32_t>(index)};
    const Head head{cpu, p, kForwardBuffers, index};
    const float* q = head.gather(args.x.q, Part::queries, kQ);
    const float* k = head.gather(args.x.k, Part::keys, kK);
    const float* v = head.gather(args.x.v, Part::values, kV);
    float* y = head.buffer(kMixed);
    float* weights = head.buffer(kWeights);

    for (int first = 0; first < p.queries; first += kBand) {
      const Band band{p, mask, first};
      gemm({q + first * d, d}, {k, d, true}, d, band.scores(weights));
      for (int i = 0; i < band.rows; ++i) {
        const int64_t query = index * p.queries + first + i;
        const Array row = band.visible(weights, i);
        args.log_sum_exp[query] = band.softmax(i, row);
        if (args.key) drop(dropout, query * p.keys, row);
      }
      gemm({weights, band.keys}, {v, d}, band.keys, {y + first * d, band.rows, d, d});
    }
    head.scatter(y, args.y, Part::mixed);
  });
}

void run(const Cpu& cpu, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  parallel_for(cpu, p.batch * p.kv_heads, p.queries * p.keys * p.group(), [&](int64_t group) {
    const int64_t first = group * p.group();
    const Head shared{cpu, p, kBackwardBuffers, first};
    const SharedByGroup kv{shared.gather(args.x.k, Part::keys, kK),
                           shared.gather(args.x.v, Part::values, kV), shared.zeros_for_keys(kDk),
                           shared.zeros_for_keys(kDv)};
    for (int64_t i = first; i < first + p.group(); ++i) differentiate_head(cpu, args, i, kv);
    shared.scatter(kv.dk, args.dx.k, Part::keys);
    shared.scatter(kv.dv, args.dx.v, Part::values);
  });
}

void run(const Cpu& /*cpu*/, const CheckLengths& args) {
  for (int64_t sequence = 0; sequence < args.batch; ++sequence) {
    args.check(sequence, [&](int32_t length, int32_t most) { *args.bad_length = {length, most}; });
  }
}

}  // namespace hs::kernels
