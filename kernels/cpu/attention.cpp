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

constexpr int64_t kForwardBuffers = 5;
constexpr int64_t kBackwardBuffers = 9;

/// One head's [length, head_size] matrices, in tensors that hold `parts` of them a token.
class Head {
 public:
  Head(const Cpu& cpu, const AttentionProblem& problem, int64_t buffers, int64_t index)
      : cpu_(cpu), p_(problem), scratch_(scratch_for(problem, buffers)), index_(index) {}

  float* buffer() { return scratch_.get(cpu_, used_++); }

  float* zeros() {
    float* matrix = buffer();
    std::fill_n(matrix, p_.length * p_.head_size, 0.0F);
    return matrix;
  }

  const float* gather(Input from, int64_t part, int64_t parts) {
    float* matrix = buffer();
    for (int64_t t = 0; t < p_.length; ++t) {
      widen(from, offset(t, part, parts), p_.head_size, matrix + t * p_.head_size);
    }
    return matrix;
  }

  void scatter(const float* matrix, Output to, int64_t part, int64_t parts) const {
    for (int64_t t = 0; t < p_.length; ++t) {
      store(to, offset(t, part, parts), p_.head_size, matrix + t * p_.head_size);
    }
  }

 private:
  int64_t offset(int64_t t, int64_t part, int64_t parts) const {
    const int64_t token = index_ / p_.heads * p_.length + t;
    return (token * parts + part) * p_.width() + index_ % p_.heads * p_.head_size;
  }

  const Cpu& cpu_;
  const AttentionProblem& p_;
  ThreadScratch scratch_;
  int64_t index_;
  int64_t used_ = 0;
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
    Head head{cpu, p, kForwardBuffers, index};
    const float* q = head.gather(args.qkv, 0, 3);
    const float* k = head.gather(args.qkv, 1, 3);
    const float* v = head.gather(args.qkv, 2, 3);
    float* y = head.buffer();
    float* weights = head.buffer();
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
    head.scatter(y, args.y, 0, 1);
  });
}

void run(const Cpu& cpu, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  const int64_t d = p.head_size;
  const DropoutMask mask{args.key, p.dropout};
  parallel_for(cpu, p.batch * p.heads, p.length * p.length, [&](int64_t index) {
    Head head{cpu, p, kBackwardBuffers, index};
    const float* q = head.gather(args.qkv, 0, 3);
    const float* k = head.gather(args.qkv, 1, 3);
    const float* v = head.gather(args.qkv, 2, 3);
    const float* dy = head.gather(args.dy, 0, 1);
    float* dq = head.buffer();
    float* dk = head.zeros();
    float* dv = head.zeros();
    float* weights = head.buffer();
    float* dscores = head.buffer();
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
    head.scatter(dq, args.dqkv, 0, 3);
    head.scatter(dk, args.dqkv, 1, 3);
    head.scatter(dv, args.dqkv, 2, 3);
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
