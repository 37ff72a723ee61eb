#include "halfstep/graph.h"

#include "src/tensor/captured_graph.h"

namespace hs {

Graph::Graph(const Context& context, const std::function<void()>& work)
    : captured_(std::make_unique<CapturedGraph>(context, state_of(context).allocator.make_pool(),
                                                work)) {}

Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

void Graph::replay() const { captured_->replay(); }

}  // namespace hs
