// Which records validate, and in what order.
#pragma once

#include "run/data/examples.h"

namespace hs {

/// Takes `data.val_fraction` of each label out of `set`, and leaves at least one record of each.
std::vector<Example> hold_out(ExampleSet& set, const DataConfig& data, const Logger& log);

/// By the hash of their contents, so that the first few are a sample of all.
std::vector<Example> in_mixed_order(ExampleSet set);

}  // namespace hs
