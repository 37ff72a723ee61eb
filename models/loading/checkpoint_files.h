// Reading the files that the checkpoint of any model has.
#pragma once

#include <optional>
#include <vector>

#include "halfstep/tensor.h"
#include "halfstep/tokenizer.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// Overwrites `weights`, which must be just those that the checkpoint holds.
void read_exactly(const Checkpoint& checkpoint, const std::vector<NamedTensor>& weights);

std::optional<Tokenizer> tokenizer_in(const Checkpoint& checkpoint);

}  // namespace hs
