#include "src/tensor/captured_graph.h"

#include <algorithm>

namespace hs {

CapturedGraph::CapturedGraph(Context context, std::shared_ptr<Pool> pool,
                             const std::function<void()>& work)
    : context_(std::move(context)),
      recording_(state_of(context_).executor.record(std::move(pool), work)),
      compiled_(state_of(context_).backend->compile(std::move(recording_.commands))),
      leaves_tensors_(
          std::ranges::any_of(std::exchange(recording_.allocations, {}),
                              [](const auto& made) { return !made.second.expired(); })) {}

void CapturedGraph::replay() const {
  ContextState& state = state_of(context_);
  state.recorder.forbid_capture("replaying a graph");
  for (const Command& effect : recording_.host_effects) effect();
  if (state.overwrites.is_watched()) {
    for (const ByteRange& range : recording_.written) state.overwrites.note(range);
  }
  compiled_();
}

}  // namespace hs
