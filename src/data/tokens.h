#pragma once

#include <algorithm>
#include <string>

#include "halfstep/data.h"
#include "src/base/files.h"
#include "src/formats/token_file.h"

namespace hs {

/// Makes Tokens of bytes that have been read or mapped, without a copy.
struct MappedTokens {
  static Tokens of_bytes(std::string name, const FileBytes& text);
  static Tokens of_ids(std::string name, const FileBytes& file, const TokenLayout& layout);
};

/// Of TokenBatches. Shuffling holds back one sequence's worth of tokens, as room for its offset.
inline int64_t sequences_per_epoch(int64_t tokens, const TokenBatchOptions& options) {
  const int64_t length = options.seq_len;
  return options.shuffle ? std::max<int64_t>(1, tokens / length - 1) : (tokens - 1) / length;
}

}  // namespace hs
