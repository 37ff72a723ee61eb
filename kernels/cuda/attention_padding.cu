#include "kernels/cuda/attention_padding.h"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/report.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// Writes zeros to each head of each token for which `is_cleared(sequence, token, head)`.
template <class Predicate>
void clear_rows(const Cuda& cuda, const AttentionProblem& p, Part part, Output rows,
                Predicate is_cleared) {
  const int64_t length = p.length(part);
  const int64_t stride = p.stride(part);
  const int64_t head_size = p.head_size;  // whole packs, or cuDNN would have refused it
  const int64_t width = AttentionProblem::is_per_key(part) ? p.kv_width() : p.width();
  for_each_pack(cuda, "attention padding", p.batch * length * width,
                [=] __device__(int64_t index, int count) {
                  const int64_t token = index / width;
                  const int64_t column = index % width;
                  if (is_cleared(token / length, token % length, column / head_size)) {
                    store(rows, token * stride + column, count, {});
                  }
                });
}

struct IsPadding {
  __device__ bool operator()(int64_t sequence, int64_t token, int64_t /*head*/) const {
    return lengths && token >= lengths[sequence];
  }

  const int32_t* lengths;
};

/// It also marks such a query for backward. Threads race to, but both marks count as one here.
struct SeesNothing {
  __device__ bool operator()(int64_t sequence, int64_t token, int64_t head) const {
    float& total = log_sum_exp[(sequence * heads + head) * queries + token];
    if (!is_padding(sequence, token, head) && !isinf(total)) return false;
    total = INFINITY;
    return true;
  }

  IsPadding is_padding;
  float* log_sum_exp;
  int64_t heads;
  int64_t queries;
};

}  // namespace

void cuda::clear_unseen_rows(const Cuda& cuda, const AttentionForward& args) {
  const AttentionProblem& p = args.problem;
  if (!p.has_lengths && !p.has_bias()) return;
  clear_rows(cuda, p, Part::mixed, args.y,
             SeesNothing{{args.mask.query_lengths}, args.log_sum_exp, p.heads, p.queries});
}

void cuda::clear_unseen_rows(const Cuda& cuda, const AttentionBackward& args) {
  const AttentionProblem& p = args.problem;
  if (!p.has_lengths) return;
  clear_rows(cuda, p, Part::queries, args.dx.q, IsPadding{args.mask.query_lengths});
  clear_rows(cuda, p, Part::keys, args.dx.k, IsPadding{args.mask.key_lengths});
  clear_rows(cuda, p, Part::values, args.dx.v, IsPadding{args.mask.key_lengths});
}

void run(const Cuda& cuda, const CheckLengths& args) {
  for_each_pack(cuda, "attention lengths", args.batch, [args] __device__(int64_t first, int count) {
    for (int i = 0; i < count; ++i) {
      args.check(first + i,
                 [&](int32_t length, int32_t most) { report(args.bad_length, length, most + 1L); });
    }
  });
}

}  // namespace hs::kernels
