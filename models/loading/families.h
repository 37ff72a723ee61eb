#pragma once

#include "models/shared/family.h"

namespace hs {

/// A new one, which has read no settings yet.
std::shared_ptr<Family> family_named(const JsonInput& model_type);
/// The config's own, or else the one that takes it.
std::shared_ptr<const Family> family_for_export(const TransformerConfig& config);

}  // namespace hs
