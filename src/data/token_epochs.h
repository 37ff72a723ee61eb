#pragma once

#include <algorithm>

#include "halfstep/data.h"

namespace hs {

/// Of TokenBatches. Shuffling holds back one sequence's worth of tokens, as room for its offset.
inline int64_t sequences_per_epoch(int64_t tokens, const TokenBatchOptions& options) {
  const int64_t length = options.seq_len;
  return options.shuffle ? std::max<int64_t>(1, tokens / length - 1) : (tokens - 1) / length;
}

}  // namespace hs
