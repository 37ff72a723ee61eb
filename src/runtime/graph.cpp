// Capture has two phases. The user's work runs once while its launches are only listed: that is
// when memory is allocated and plans are built. Then the back end compiles the list.
#include "halfstep/graph.h"

#include <utility>

#include "src/runtime/runtime.h"

namespace hs {

struct Graph::State {
  Context context;
  Recording recording;
  Command compiled;
};

Graph::Graph(const Context& context, const std::function<void()>& work)
    : state_(std::make_unique<State>(State{context, runtime_of(context).record(work)})) {
  state_->compiled = runtime_of(context).backend().compile(std::move(state_->recording.commands));
}

Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

void Graph::replay() const {
  runtime_of(state_->context).forbid_capture("replaying a graph");
  for (const Command& effect : state_->recording.host_effects) effect();
  state_->compiled();
}

}  // namespace hs
