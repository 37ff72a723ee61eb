// The second run is recorded on the same tape, after everything else. The backward pass that asked
// for it therefore walks it next, and goes on from there into the tensors that `work` captured.
#include <algorithm>

#include "kernels/copy.h"
#include "kernels/spot_check.h"
#include "src/autograd/backward.h"
#include "src/autograd/state.h"
#include "src/base/require.h"
#include "src/base/scoped_value.h"
#include "src/tensor/device_array.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

using Tensors = std::vector<Tensor>;

/// What decides the results of ops, besides their inputs: the modes and the random numbers.
class ForwardState {
 public:
  explicit ForwardState(const Context& context)
      : context_(context), modes_(modes_of(context)), random_(context, 1) {
    copy(state_of(context).random.state(), random_.data());
  }

  /// Calls `work` in this state, and then returns to the present one.
  Tensors rerun(const std::function<Tensors()>& work) const {
    const ForwardState present{context_};
    restore();
    try {
      Tensors results = work();
      present.restore();
      return results;
    } catch (...) {
      present.restore();
      throw;
    }
  }

 private:
  void restore() const {
    modes_of(context_) = modes_;
    copy(random_.data(), state_of(context_).random.state());
  }

  void copy(const kernels::RandomState* from, kernels::RandomState* to) const {
    launch(context_, kernels::CopyBytes{from, to, sizeof *from});
  }

  Context context_;
  Modes modes_;
  DeviceArray<kernels::RandomState> random_;
};

/// What a run of the work came to. A lambda that captures by reference may do something else by the
/// time that backward calls it, which would give wrong gradients without a sign.
class Fingerprint {
 public:
  Fingerprint(const Tensors& results, int64_t first_entry)
      : context_(results[0].context()),
        sources_(sources_of(results, first_entry)),
        samples_(context_, std::ssize(results) * kernels::SpotCheck::kSamples) {
    for (const Tensor& result : results) shapes_.push_back(result.shape());
    spot_check(results, nullptr);
  }

  /// A difference in the values alone is found on the device, and thrown when the host next looks.
  void require_same(const Tensors& results, int64_t first_entry) const {
    require(results.size() == shapes_.size(), "recompute", "the first run gave ", shapes_.size(),
            " results, but the second gave ", results.size());
    require(std::ranges::equal(results, shapes_, {}, &Tensor::shape) &&
                sources_of(results, first_entry) == sources_,
            "recompute",
            "the second run read other tensors than the first; capture by value all that the work "
            "reads, and freeze or unfreeze nothing before backward");
    spot_check(results, state_of(context_).errors.word(DeviceCheck::recomputation));
  }

 private:
  /// The outputs of earlier ops, and the leaves, that the gradients will flow to.
  std::vector<const GradientSlot*> sources_of(const Tensors& results, int64_t first_entry) const {
    std::vector<const GradientSlot*> sources = tape_of(context_).sources_from(first_entry);
    for (const Tensor& result : results) {
      const GradientSlot* slot = TensorParts::slot(result).get();
      if (result.requires_grad() && slot->is_older_than(first_entry)) sources.push_back(slot);
    }
    return sources;
  }

  void spot_check(const Tensors& results, kernels::BadIndex* mismatch) const {
    float* samples = samples_.data();
    for (const Tensor& result : results) {
      if (result.size() > 0) {
        launch(context_, kernels::SpotCheck{in(result), result.size(), samples, mismatch});
      }
      samples += kernels::SpotCheck::kSamples;
    }
  }

  Context context_;
  std::vector<const GradientSlot*> sources_;
  std::vector<Shape> shapes_;
  DeviceArray<float> samples_;
};

/// Stand-ins for the leaves that the second run will add to, so that the tape knows of them.
Tensors leaves_behind(const Tensors& results, int64_t first_entry) {
  Tensors leaves;
  for (const Tensor& result : results) {
    if (result.requires_grad() && TensorParts::slot(result)->is_leaf()) leaves.push_back(result);
  }
  for (const auto& [slot, entry] : tape_of(results[0].context()).leaves_from(first_entry)) {
    leaves.push_back(TensorParts::with_slot(results[0], slot));
  }
  return leaves;
}

}  // namespace

Tensors recompute(const Context& context, std::function<Tensors()> work) {
  if (!modes_of(context).record_gradients) return work();

  const ScopedValue recomputes{modes_of(context).recomputes, true};
  const ForwardState state{context};
  const int64_t first_entry = tape_of(context).next_number();
  // Recorded as usual, so that both runs choose the same kernels. It is freed with these results.
  Tensors results = work();
  if (!will_record(results)) return results;

  Tensors outputs = detached_outputs("recompute", results);
  const Fingerprint first_run{results, first_entry};
  return put_on_tape("recompute", leaves_behind(results, first_entry), std::move(outputs),
                     [context, state, first_run, work = std::move(work)](const Backward& node) {
                       finish_leaf_gradients(node);
                       const int64_t second_entry = tape_of(context).next_number();
                       const Tensors again = state.rerun(work);
                       first_run.require_same(again, second_entry);
                       for (size_t i = 0; i < again.size(); ++i) {
                         if (node.gradient(i)) add_gradient(node, again[i], node.gradient(i));
                       }
                     });
}

}  // namespace hs
