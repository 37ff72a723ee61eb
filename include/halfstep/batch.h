#pragma once

#include <functional>

#include "halfstep/tensor.h"

namespace hs {

/// What a step is given. Halfstep only copies it and cuts it along the first axis.
struct Batch {
  Tensor inputs;
  Tensor targets;  ///< may be absent
};

/// Returns one element.
using LossFunction = std::function<Tensor(const Batch&)>;

}  // namespace hs
