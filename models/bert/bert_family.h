#pragma once

#include "halfstep/bert.h"

namespace hs {

/// Throws InputError for the config of another family.
BertConfig bert_config_of(const TransformerConfig& config);

}  // namespace hs
