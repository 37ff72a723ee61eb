#pragma once

#include "halfstep/data.h"
#include "halfstep/parameters.h"

namespace hs {

/// The mean loss a token over consecutive sequences of `tokens`, which must have at least two.
/// `loss` must be a mean that leaves out kIgnoredTarget.
float evaluate(const Parameters& parameters, const LossFunction& loss, const Tokens& tokens,
               int64_t batch_size, int64_t seq_len);

}  // namespace hs
