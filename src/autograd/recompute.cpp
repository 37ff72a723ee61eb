// The second run is recorded on the same tape, after everything else. The backward pass that asked
// for it therefore walks it next, and goes on from there into the tensors that `work` captured.
#include <algorithm>
#include <utility>

#include "kernels/copy.h"
#include "src/autograd/backward.h"
#include "src/autograd/tape.h"
#include "src/runtime/device_array.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

/// What decides the results of ops, besides their inputs.
class Circumstances {
 public:
  explicit Circumstances(const Context& context)
      : context_(context), modes_(runtime_of(context).modes), random_(context, 1) {
    copy(runtime_of(context).random_state(), random_.data());
  }

  void restore() const {
    runtime_of(context_).modes = modes_;
    copy(random_.data(), runtime_of(context_).random_state());
  }

  /// Calls `work` as it would have run then, and leaves no trace on the present.
  std::vector<Tensor> relive(const std::function<std::vector<Tensor>()>& work) const {
    const Circumstances present{context_};
    restore();
    try {
      std::vector<Tensor> results = work();
      present.restore();
      return results;
    } catch (...) {
      present.restore();
      throw;
    }
  }

 private:
  void copy(const kernels::RandomState* from, kernels::RandomState* to) const {
    launch(context_, kernels::CopyBytes{from, to, sizeof *from});
  }

  Context context_;
  Modes modes_;
  DeviceArray<kernels::RandomState> random_;
};

/// Stand-ins for the leaves that the second run will add to, so that the tape knows of them.
std::vector<Tensor> leaves_behind(const std::vector<Tensor>& results, int64_t first_entry) {
  std::vector<Tensor> leaves;
  for (const Tensor& result : results) {
    if (result.requires_grad() && TensorParts::slot(result)->is_leaf()) leaves.push_back(result);
  }
  for (const auto& [slot, entry] : tape_of(results[0].context()).leaves_from(first_entry)) {
    leaves.push_back(TensorParts::with_slot(results[0], slot));
  }
  return leaves;
}

}  // namespace

std::vector<Tensor> recompute(const Context& context, std::function<std::vector<Tensor>()> work) {
  if (!runtime_of(context).modes.record_gradients) return work();
  const Circumstances then{context};
  const int64_t first_entry = tape_of(context).next_number();
  // Recorded as usual, so that both runs choose the same kernels. It is freed with these results.
  std::vector<Tensor> results = work();
  if (!will_record(results)) return results;

  const std::vector<Tensor> leaves = leaves_behind(results, first_entry);
  const size_t count = results.size();
  return put_on_tape("recompute", leaves, std::move(results),
                     [then, count, work = std::move(work)](const Backward& turn) {
                       catch_up(turn);
                       const std::vector<Tensor> again = then.relive(work);
                       require(again.size() == count, "recompute", "the first run gave ", count,
                               " results, but the second gave ", again.size());
                       for (size_t i = 0; i < count; ++i) {
                         if (turn.gradient(i)) add_gradient(turn, again[i], turn.gradient(i));
                       }
                     });
}

}  // namespace hs
