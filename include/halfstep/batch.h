#pragma once

#include <functional>

#include "halfstep/tensor.h"

namespace hs {

struct Batch {
  Tensor inputs;
  Tensor targets;  ///< may be absent
};

using LossFunction = std::function<Tensor(const Batch&)>;

}  // namespace hs
