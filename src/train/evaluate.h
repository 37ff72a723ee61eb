#pragma once

#include <functional>
#include <optional>

#include "halfstep/data.h"
#include "halfstep/parameters.h"

namespace hs {

struct EvaluationOptions {
  int64_t batch_size = 1;
  int64_t seq_len = 1;
  int64_t vocab_size = INT32_MAX;
  /// Asked between batches.
  std::function<bool()> should_stop = [] { return false; };
};

struct Evaluation {
  float loss = 0;
  int64_t tokens = 0;  // those that were scored; 0 if it was stopped
};

/// The mean loss a token over the consecutive whole sequences of `tokens`, which must have at least
/// two. `loss` must be a mean that leaves out kIgnoredTarget. Ranks take the batches in turn.
Evaluation evaluate(const Parameters& parameters, const LossFunction& loss, const Tokens& tokens,
                    const EvaluationOptions& options);

}  // namespace hs
