// Each thread takes whole heads, a band of queries at a time: memory is linear in the length, and a
// causal band stops at its last visible key.
#include "kernels/attention.h"

#include "kernels/cpu/arrays.h"
#include "kernels/cpu/gemm.h"

namespace hs::kernels {

using namespace cpu;

namespace {

constexpr int64_t kBand = 32;

ThreadScratch scratch_for(const AttentionProblem& p, int64_t buffers) {
  return {buffers, p.length * std::max(p.head_size, kBand)};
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

  float* zeros(Buffer which) const {
    std::fill_n(buffer(which), p_.length * p_.head_size, 0.0F);
    return buffer(which);
  }

  const float* gather(Input from, Part part, Buffer to) const {
    const auto [offset, stride] = p_.place(part, index_);
    float* matrix = buffer(to);
    for (int64_t t = 0; t < p_.length; ++t) {
      widen(from, offset + t * stride, p_.head_size, matrix + t * p_.head_size);
    }
    return matrix;
  }

  void scatter(const float* matrix, Output to, Part part) const {
    const auto [offset, stride] = p_.place(part, index_);
    for (int64_t t = 0; t < p_.length; ++t) {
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
  Band(const AttentionProblem& p, int64_t first_query)
      : first(first_query),
        rows(std::min(kBand, p.length - first)),
        keys(p.causal ? first + rows : p.length),
        causal(p.causal) {}

  /// Row `i` of a [rows, keys] matrix, as far as it is visible. The rest is set to zero.
  Array visible(float* matrix, int64_t i) const {
    const int64_t count = causal ? first + i + 1 : keys;
    std::fill(matrix + i * keys + count, matrix + (i + 1) * keys, 0.0F);
    return {matrix + i * keys, count};
  }

  Product scores(float* matrix) const { return {matrix, rows, keys, keys}; }

  int64_t first;
  int64_t rows;
  int64_t keys;
  bool causal;
};

void drop(const DropoutMask& mask, int64_t first_index, Array values) {
  for (int64_t j = 0; j < values.size(); ++j) values[j] *= mask(first_index + j);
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
  const DropoutMask mask{args.key, p.dropout};
  const Head head{cpu, p, kBackwardBuffers, index};
  const auto [k, v, dk, dv] = kv;
  const float* q = head.gather(args.qkv, Part::queries, kQ);
  const float* dy = head.gather(args.dy, Part::mixed, kMixed);
  float* dq = head.buffer(kDq);
  float* weights = head.buffer(kWeights);
  float* dscores = head.buffer(kDscores);
  for (int64_t first = 0; first < p.length; first += kBand) {
    const Band band{p, first};
    gemm({q + first * d, d}, {k, d, true}, d, band.scores(weights));
    gemm({dy + first * d, d}, {v, d, true}, d, band.scores(dscores));
    for (int64_t i = 0; i < band.rows; ++i) {
      const int64_t query = index * p.length + first + i;
      Array weight = band.visible(weights, i);
      Array dscore = band.visible(dscores, i);
      weight = weight * p.scale() - args.log_sum_exp[query];
      exponentiate(weight);
      if (args.key) drop(mask, query * p.length, dscore);
      const float expected = (weight * dscore).sum();
      dscore = p.scale() * weight * (dscore - expected);
      if (args.key) drop(mask, query * p.length, weight);
    }
    gemm({dscores, band.keys}, {k, d}, band.keys, {dq + first * d, band.rows, d, d});
    gemm({dscores, band.keys, true}, {q + first * d, d}, band.rows, {dk, band.keys, d, d, true});
    gemm({weights, band.keys, true}, {dy + first * d, d}, band.rows, {dv, band.keys, d, d, true});
  }
  head.scatter(dq, args.dqkv, Part::queries);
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
  const DropoutMask mask{args.key, p.dropout};
  parallel_for(cpu, p.batch * p.heads, p.length * p.length, [&](int64_t index) {
    const Head head{cpu, p, kForwardBuffers, index};
    const float* q = head.gather(args.qkv, Part::queries, kQ);
    const float* k = head.gather(args.qkv, Part::keys, kK);
    const float* v = head.gather(args.qkv, Part::values, kV);
    float* y = head.buffer(kMixed);
    float* weights = head.buffer(kWeights);
    for (int64_t first = 0; first < p.length; first += kBand) {
      const Band band{p, first};
      gemm({q + first * d, d}, {k, d, true}, d, band.scores(weights));
      for (int64_t i = 0; i < band.rows; ++i) {
        const int64_t query = index * p.length + first + i;
        Array row = band.visible(weights, i);
        const float maximum = shifted_exp(row * p.scale(), row);
        const float total = row.sum();
        args.log_sum_exp[query] = maximum + std::log(total);
        row /= total;
        if (args.key) drop(mask, query * p.length, row);
      }
      gemm({weights, band.keys}, {v, d}, band.keys, {y + first * d, band.rows, d, d});
    }
    head.scatter(y, args.y, Part::mixed);
  });
}

void run(const Cpu& cpu, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  parallel_for(cpu, p.batch * p.kv_heads, p.length * p.length * p.group(), [&](int64_t group) {
    const int64_t first = group * p.group();
    const Head shared{cpu, p, kBackwardBuffers, first};
    const SharedByGroup kv{shared.gather(args.qkv, Part::keys, kK),
                           shared.gather(args.qkv, Part::values, kV), shared.zeros(kDk),
                           shared.zeros(kDv)};
    for (int64_t i = first; i < first + p.group(); ++i) differentiate_head(cpu, args, i, kv);
    shared.scatter(kv.dk, args.dqkv, Part::keys);
    shared.scatter(kv.dv, args.dqkv, Part::values);
  });
}

void run(const Cpu& cpu, const FillCausalMask& args) {
  for_each_run(cpu, args.length * args.length, [&](int64_t offset, int64_t count) {
    Run y;
    for (int64_t i = 0; i < count; ++i) y[i] = args.at(offset + i);
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
