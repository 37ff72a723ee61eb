#include "src/train/evaluate.h"

#include <algorithm>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/ops.h"

namespace hs {

float evaluate(const Parameters& parameters, const LossFunction& loss, const Tokens& tokens,
               int64_t batch_size, int64_t seq_len) {
  const Context& context = parameters.context();
  const Inference inference{context};
  const Autocast autocast{context, parameters.amp()};
  const int64_t length = std::min(seq_len, tokens.size() - 1);
  const int64_t scored = (tokens.size() - 1) / length * length;
  const int64_t batch_tokens = batch_size * length;

  double total = 0;
  for (int64_t first = 0; first < scored; first += batch_tokens) {
    // The last batch is padded to the same shape, so that it needs no plans of its own.
    std::vector<int32_t> inputs(batch_tokens, 0);
    std::vector<int32_t> targets(batch_tokens, kIgnoredTarget);
    const int64_t count = std::min(batch_tokens, scored - first);
    for (int64_t i = 0; i < count; ++i) {
      inputs[i] = tokens[first + i];
      targets[i] = tokens[first + i + 1];
    }
    const Batch batch{Tensor::from_ints(context, {batch_size, length}, inputs),
                      Tensor::from_ints(context, {batch_size, length}, targets)};
    total += static_cast<double>(count) * loss(batch).item();
  }
  return static_cast<float>(total / static_cast<double>(scored));
}

}  // namespace hs
