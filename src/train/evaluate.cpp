#include "src/train/evaluate.h"

#include <algorithm>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/ops.h"
#include "src/runtime/rank_group.h"

namespace hs {

Evaluation evaluate(const Parameters& parameters, const LossFunction& loss, const Tokens& tokens,
                    const EvaluationOptions& options) {
  const Context& context = parameters.context();
  const Inference inference{context};
  const Autocast autocast{context, parameters.amp()};
  const int64_t length = std::min(options.seq_len, tokens.size() - 1);
  const int64_t scored = (tokens.size() - 1) / length * length;
  const int64_t batch_tokens = std::min(options.batch_size * length, scored);
  const Shape shape{batch_tokens / length, length};

  const auto summed_loss = [&](int64_t first) {
    // The last batch is padded to the same shape, so that it needs no plans of its own.
    std::vector<int32_t> inputs(batch_tokens, 0);
    std::vector<int32_t> targets(batch_tokens, kIgnoredTarget);
    const int64_t count = std::min(batch_tokens, scored - first);
    tokens.read(first, std::span{inputs}.first(count), options.vocab_size);
    tokens.read(first + 1, std::span{targets}.first(count), options.vocab_size);
    const Batch batch{Tensor::from_ints(context, shape, inputs),
                      Tensor::from_ints(context, shape, targets)};
    return static_cast<double>(count) * loss(batch).item();
  };

  const Ranks& ranks = context.ranks();
  double total = 0;
  int64_t next = ranks.rank() * batch_tokens;
  together(ranks, [&] {
    for (; next < scored && !options.should_stop(); next += ranks.count() * batch_tokens) {
      total += summed_loss(next);
    }
  });
  if (on_any_rank(ranks, next < scored)) return {};
  return {static_cast<float>(ranks.sum(total) / static_cast<double>(scored)), scored};
}

}  // namespace hs
