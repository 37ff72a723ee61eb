// Reading the files that the checkpoint of any model has.
#pragma once

#include <optional>
#include <vector>

#include "halfstep/tensor.h"
#include "halfstep/tokenizer.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// Overwrites `weights`, which must be just those that the checkpoint holds. Names that start
/// with `skipped` are passed over on both sides.
void read_exactly(const Checkpoint& checkpoint, std::vector<NamedTensor> weights,
                  std::optional<std::string_view> skipped = {});

std::optional<Tokenizer> tokenizer_in(const Checkpoint& checkpoint);

}  // namespace hs
