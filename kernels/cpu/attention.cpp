// Each thread takes whole heads, a band of queries at a time: memory is linear in the length, and a
// band goes from its first visible key to its last.
#include "kernels/cpu/attention_band.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// A head's rows are padded with zeros to this, so that no product has a remainder.
int64_t padded_width(const AttentionProblem& p) { return round_up(p.head_size, kColumnMultiple); }

/// Each buffer has room for a row for each key, or for each query of a band.
ThreadScratch scratch_for(const AttentionProblem& p, int64_t buffers) {
  return {buffers, round_up(std::max<int64_t>(p.keys, 1), kBand) * padded_width(p)};
}

enum Buffer : uint8_t {
  kQ,
  kK,
  kV,
  kTransposed,
  kWeights,
  kKept,
  kResult,
  kDy,
  kDk,
  kDv,
  kDscores
};
constexpr int64_t kForwardBuffers = kResult + 1;
constexpr int64_t kBackwardBuffers = kDscores + 1;

/// A thread's buffers, and the moves of one head's rows to and from them.
class Head {
 public:
  Head(const Cpu& cpu, const AttentionProblem& problem, const MaskInputs& inputs, int64_t buffers,
       int64_t index)
      : mask(problem, inputs, static_cast<uint32_t>(index)),
        width(padded_width(problem)),
        cpu_(cpu),
        p_(problem),
        scratch_(scratch_for(problem, buffers)),
        index_(index) {}

  float* buffer(Buffer which) const { return scratch_.get(cpu_, which); }

  Band band(int first) const { return {p_, mask, index_, first}; }

  float* zeros_for_keys(Buffer which) const {
    std::fill_n(buffer(which), padded_keys() * width, 0.0F);
    return buffer(which);
  }

  // Padding is never read, since even a weight of zero would let a NaN in it through.

  const float* gather_keys(Input from, Buffer to) const {
    return gather(from, Part::keys, 0, mask.keys(), padded_keys(), buffer(to));
  }

  const float* gather_band(Input from, Part part, const Band& band, Buffer to) const {
    const int real = std::clamp(mask.queries() - band.first, 0, kBand);
    return gather(from, part, band.first, real, kBand, buffer(to));
  }

  void scatter(const float* matrix, int64_t first, int64_t rows, Output to, Part part) const {
    const auto [offset, stride] = p_.place(part, index_);
    for (int64_t t = 0; t < rows; ++t) {
      store(to, offset + (first + t) * stride, p_.head_size, matrix + t * width);
    }
  }

  /// The dot product of each row for a key with each row for a query.
  float* dot_products(const Band& band, const float* of_keys, const float* of_queries,
                      Buffer to) const {
    transpose(of_queries, kBand, width, buffer(kTransposed));
    small_gemm({of_keys + band.first_key * width, width}, {buffer(kTransposed), kBand},
               p_.head_size, band.matrix(buffer(to)));
    return buffer(to);
  }

  /// Writes for each query the weighted sum of the rows for the keys.
  void mix_keys(const Band& band, const float* weights, const float* of_keys, Output to,
                Part part) const {
    small_gemm({weights, kBand, true}, {of_keys + band.first_key * width, width}, band.keys,
               {buffer(kResult), round_up(band.rows, kRowMultiple), width, width});
    scatter(buffer(kResult), band.first, band.rows, to, part);
  }

  /// Adds for each key the weighted sum of the rows for the queries.
  void mix_queries(const Band& band, const float* weights, const float* of_queries,
                   float* to) const {
    small_gemm({weights, kBand}, {of_queries, width}, band.rows,
               {to + band.first_key * width, band.keys, width, width, true});
  }

  const HeadMask<true> mask;
  const int64_t width;

 private:
  int64_t padded_keys() const { return round_up(std::max<int64_t>(p_.keys, 1), kRowMultiple); }

  /// `real` rows from `first` on, and then zeros up to `rows`.
  const float* gather(Input from, Part part, int64_t first, int64_t real, int64_t rows,
                      float* matrix) const {
    const auto [offset, stride] = p_.place(part, index_);
    const int64_t copied = width == p_.head_size ? real : 0;
    std::fill(matrix + copied * width, matrix + rows * width, 0.0F);
    for (int64_t t = first; t < first + real; ++t) {
      if (t + kRowsAhead < p_.length(part)) {
        prefetch(from, offset + (t + kRowsAhead) * stride, p_.head_size);
      }
      widen(from, offset + t * stride, p_.head_size, matrix + (t - first) * width);
    }
    return matrix;
  }

  const Cpu& cpu_;
  const AttentionProblem& p_;
  ThreadScratch scratch_;
  uint32_t index_;
};

void attend(const AttentionForward& args, const Head& head) {
  const AttentionProblem& p = args.problem;
  const float* k = head.gather_keys(args.x.k, kK);
  const float* v = head.gather_keys(args.x.v, kV);
  for (int first = 0; first < p.queries; first += kBand) {
    const Band band = head.band(first);
    const float* q = head.gather_band(args.x.q, Part::queries, band, kQ);
    float* weights = head.dot_products(band, k, q, kWeights);
    band.score(weights);
    band.softmax(weights, args.log_sum_exp);
    if (args.key) {
      band.draw({args.key, p.dropout}, head.buffer(kKept));
      multiply(band.keys * kBand, head.buffer(kKept), weights);
    }
    head.mix_keys(band, weights, v, args.y, Part::mixed);
  }
}

struct SharedByGroup {
  const float* k;
  const float* v;
  float* dk;
  float* dv;
};

/// Writes the gradient of a band's queries, and adds to those of its keys and values.
void differentiate(const AttentionBackward& args, const Head& head, const Band& band,
                   const SharedByGroup& kv) {
  const int64_t size = band.keys * kBand;
  const float* q = head.gather_band(args.x.q, Part::queries, band, kQ);
  const float* dy = head.gather_band(args.dy, Part::mixed, band, kDy);
  float* weights = head.dot_products(band, kv.k, q, kWeights);
  float* dscores = head.dot_products(band, kv.v, dy, kDscores);
  band.score(weights);
  band.softmax_again(weights, args.log_sum_exp);
  if (args.key) {
    band.draw({args.key, args.problem.dropout}, head.buffer(kKept));
    multiply(size, head.buffer(kKept), dscores);
  }
  band.softmax_backward(weights, dscores);
  if (args.dbias) band.copy_out(dscores, static_cast<float*>(args.dbias));
  scale(size, args.problem.scale, dscores);
  if (args.key) multiply(size, head.buffer(kKept), weights);

  head.mix_keys(band, dscores, kv.k, args.dx.q, Part::queries);
  head.mix_queries(band, dscores, q, kv.dk);
  head.mix_queries(band, weights, dy, kv.dv);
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
  vectorized_for(cpu, p.batch * p.heads, p.queries * p.keys,
                 [&](int64_t index) { attend(args, {cpu, p, args.mask, kForwardBuffers, index}); });
}

void run(const Cpu& cpu, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  vectorized_for(cpu, p.batch * p.kv_heads, p.queries * p.keys * p.group(), [&](int64_t group) {
    const int64_t first_head = group * p.group();
    const Head shared{cpu, p, args.mask, kBackwardBuffers, first_head};
    const SharedByGroup kv{shared.gather_keys(args.x.k, kK), shared.gather_keys(args.x.v, kV),
                           shared.zeros_for_keys(kDk), shared.zeros_for_keys(kDv)};
    for (int64_t index = first_head; index < first_head + p.group(); ++index) {
      const Head head{cpu, p, args.mask, kBackwardBuffers, index};
      for (int first = 0; first < p.queries; first += kBand) {
        differentiate(args, head, head.band(first), kv);
      }
    }
    shared.scatter(kv.dk, 0, p.keys, args.dx.k, Part::keys);
    shared.scatter(kv.dv, 0, p.keys, args.dx.v, Part::values);
  });
}

void run(const Cpu& /*cpu*/, const CheckLengths& args) {
  for (int64_t sequence = 0; sequence < args.batch; ++sequence) {
    args.check(sequence, [&](int32_t length, int32_t most) { *args.bad_length = {length, most}; });
  }
}

}  // namespace hs::kernels
