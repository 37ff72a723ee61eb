#include "src/tensor/captured_graph.h"

#include <algorithm>

#include "halfstep/graph.h"

namespace hs {
namespace {

Command compile(Backend& backend, std::vector<Command> commands, const std::optional<Loop>& loop) {
  if (!loop) return backend.compile(std::move(commands));
  const auto stretch = [&](int64_t begin, int64_t end) {
    const auto first = std::make_move_iterator(commands.begin());
    return backend.compile(std::vector<Command>(first + begin, first + end));
  };
  // In this order on every rank, as NCCL needs.
  Command before = stretch(0, loop->begin);
  Command body = stretch(loop->begin, loop->end);
  Command after = stretch(loop->end, std::ssize(commands));
  return [before = std::move(before), body = std::move(body), after = std::move(after),
          driver = loop->driver] {
    before();
    driver(body);
    after();
  };
}

}  // namespace

CapturedGraph::CapturedGraph(Context context, std::shared_ptr<Pool> pool,
                             const std::function<void()>& work)
    : context_(std::move(context)),
      recording_(state_of(context_).executor.record(std::move(pool), work)),
      compiled_(
          compile(*state_of(context_).backend, std::move(recording_.commands), recording_.loop)),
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

Graph::Graph(const Context& context, const std::function<void()>& work)
    : captured_(std::make_unique<CapturedGraph>(context, state_of(context).allocator.make_pool(),
                                                work)) {}

Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

void Graph::replay() const { captured_->replay(); }

}  // namespace hs
