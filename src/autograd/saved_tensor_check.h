#pragma once

#include "src/autograd/tape.h"
#include "src/base/scoped_value.h"
#include "src/tensor/context_state.h"

namespace hs {

/// While one exists, reading a tensor throws if it was overwritten after `entry` was recorded.
/// It sees every read, so ops need not declare what they save, and one that is saved but not read
/// may change.
class SavedTensorCheck {
 public:
  /// The `gradients` of the entry's outputs are newer than it by nature.
  SavedTensorCheck(const Context& context, const Tape::Entry& entry,
                   const std::vector<Tensor>& gradients);

 private:
  ScopedValue<std::function<void(const Tensor&)>> before_read_;
};

}  // namespace hs
