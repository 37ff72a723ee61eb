#include "src/autograd/saved_tensor_check.h"

#include <algorithm>

#include "src/base/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

std::function<void(const Tensor&)> check_for(const ContextState& state, const Tape::Entry& entry,
                                             const std::vector<Tensor>& gradients) {
  // The forward pass of an earlier capture runs again at each replay, so it has no one time.
  if (entry.capture != 0 && entry.capture != state.recorder.capture_number()) return nullptr;

  return [&state, &entry, &gradients, until = state.overwrites.now()](const Tensor& tensor) {
    const ByteRange range = range_of(tensor);
    if (!state.overwrites.was_overwritten(range, entry.recorded_at, until)) return;
    const bool is_gradient = std::ranges::any_of(gradients, [&](const Tensor& gradient) {
      return gradient && range_of(gradient).overlaps(range);
    });
    require(is_gradient, entry.op, "backward needs a tensor of shape ", tensor.shape(),
            " that was overwritten after the forward pass, by copy_from, an optimizer's step or a "
            "replay; call backward first, or give the op a copy");
  };
}

}  // namespace

SavedTensorCheck::SavedTensorCheck(const Context& context, const Tape::Entry& entry,
                                   const std::vector<Tensor>& gradients)
    : before_read_(state_of(context).before_read, check_for(state_of(context), entry, gradients)) {}

}  // namespace hs
