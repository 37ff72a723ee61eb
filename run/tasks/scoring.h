// How each kind of model is trained and validated.
#pragma once

#include "halfstep/backbone.h"
#include "run/tasks/built_model.h"

namespace hs {

/// Its loss and, for a classifier, its accuracy and macro F1.
BuiltModel scored(const std::shared_ptr<Backbone>& model);

}  // namespace hs
