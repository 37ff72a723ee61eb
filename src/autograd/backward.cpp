#include "src/autograd/backward.h"

#include <algorithm>
#include <utility>

#include "halfstep/autocast.h"
#include "kernels/copy.h"
#include "src/autograd/gradient_queue.h"
#include "src/autograd/tape.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {

class BackwardPass;

using Slot = std::shared_ptr<GradientSlot>;

struct Backward::Turn {
  BackwardPass& pass;
  const Tape::Entry& entry;
  std::vector<Tensor> gradients;

  const Slot& input(size_t index) const {
    require(index < entry.inputs.size(), entry.op, "there is no input ", index);
    return entry.inputs[index];
  }
};

/// One walk back along the tape, through the entries that a gradient has reached.
class BackwardPass {
 public:
  BackwardPass(const Context& context, std::span<const Milestone> milestones)
      : context_(context),
        no_grad_(context),
        no_autocast_(context, Precision::fp32),
        milestones_(milestones) {
    if (!milestones.empty()) first_readers_ = tape_of(context).leaves_from(0);
  }
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;

  void run(const Slot& result, const Tensor& gradient) {
    try {
      accumulate(result, gradient);
      for (pass_milestones(); !reached_.empty(); pass_milestones()) run_last_entry();
    } catch (...) {
      while (!reached_.empty()) collect_last_gradients();
      catch_up();
      throw;
    }
    catch_up();
  }

  void catch_up() {
    queue_.flush();
    runtime_of(context_).join();
  }

  /// The first part of a leaf's gradient must be launched before another is added to it.
  void flush_queue_for(const Slot& slot) {
    if (slot && slot->filled && queue_.will_write(slot->gradient)) queue_.flush();
  }

  bool queue(const Slot& weight, const Slot& bias, kernels::Matmul product,
             std::vector<Tensor> operands) {
    if (!weight || !weight->is_leaf() || weight == bias || (bias && !bias->is_leaf())) return false;
    product.c = {address_of(weight->gradient), weight->dtype};
    if (!queue_.takes({product})) return false;
    const auto target_of = [&](const Slot& slot) {
      if (!slot) return kernels::Output{};
      flush_queue_for(slot);
      const kernels::Output output = claim(slot);
      operands.push_back(slot->gradient);
      return output;
    };
    product.c = target_of(weight);
    const kernels::Output dbias = target_of(bias);
    queue_.add({product, dbias}, operands);
    return true;
  }

  void accumulate(const Slot& slot, const Tensor& gradient) {
    if (!slot->is_leaf() && !slot->filled && gradient.dtype() == slot->dtype) {
      slot->gradient = view_of(gradient, slot->shape);  // shared until someone adds to it
      mark_filled(slot);
    } else {
      launch(context_, kernels::Convert{in(gradient), target(slot), gradient.size()});
    }
  }

  void add_parts(const Slot& slot, const Tensor& parts) {
    flush_queue_for(slot);
    const kernels::PartSum sum{data<float>(parts), parts.dim(0), parts.dim(1), claim(slot)};
    if (slot->is_leaf()) {
      queue_.add(sum, {parts, slot->gradient});
    } else {
      launch(context_, kernels::GatheredSums{{sum}});
    }
  }

  kernels::Output target(const Slot& slot) {
    Runtime& runtime = runtime_of(context_);
    if (slot->is_leaf() && !Aside::active(runtime)) {
      // The main lane reaches a leaf at a model's inputs, where no more layers are to come.
      queue_.flush();
      if (slot->filled) runtime.join();  // its first part may still be on the way
    }
    return claim(slot);
  }

  const Context& context() const { return context_; }
  static const Backward::Turn& turn_of(const Backward& backward) { return *backward.turn_; }

 private:
  kernels::Output claim(const Slot& slot) {
    if (!slot->gradient) {
      slot->gradient = uninitialized(context_, slot->shape, slot->dtype);
    } else if (!slot->is_leaf() && !TensorParts::is_sole_owner(slot->gradient)) {
      slot->gradient = copy_of(slot->gradient, slot->dtype);
    }
    kernels::Output output = out(slot->gradient);
    output.accumulate = slot->filled;
    if (!slot->filled) mark_filled(slot);
    return output;
  }

  void mark_filled(const Slot& slot) {
    if (slot->is_leaf()) {
      runtime_of(context_).host_effect([slot] { slot->filled = true; });
    } else {
      slot->filled = true;
      reached_[slot->entry].push_back(slot);
    }
  }

  /// Moves the gradients out of the outputs of the last entry that was reached.
  std::vector<Tensor> collect_last_gradients(size_t outputs = 0) {
    std::vector<Tensor> gradients(outputs);
    const auto last = reached_.extract(std::prev(reached_.end()));
    for (const Slot& slot : last.mapped()) {
      Tensor gradient = std::exchange(slot->gradient, {});
      if (slot->output < outputs) gradients[slot->output] = std::move(gradient);
      slot->filled = false;
    }
    return gradients;
  }

  /// Whether the walk has gone back past every entry that reads `leaf`.
  bool is_done_with(const Tensor& leaf) const {
    const auto first = first_readers_.find(TensorParts::slot(leaf));
    return reached_.empty() || first == first_readers_.end() ||
           first->second > reached_.rbegin()->first;
  }

  void pass_milestones() {
    const auto is_done = [this](const Tensor& leaf) { return is_done_with(leaf); };
    while (!milestones_.empty() && std::ranges::all_of(milestones_.front().leaves, is_done)) {
      queue_.flush();
      milestones_.front().reached();
      milestones_ = milestones_.subspan(1);
    }
  }

  void run_last_entry() {
    const auto entry = runtime_of(context_).tape->take(reached_.rbegin()->first);
    if (!entry) {
      refuse("backward", "an earlier backward has freed the ops behind this result; ",
             "add the losses and call backward once, or run the forward pass again");
    }
    const Backward::Turn turn{*this, *entry, collect_last_gradients(entry->outputs)};
    const TraceRange range{entry->op.c_str()};
    entry->backward(Backward{turn});
  }

  TraceRange range_{"backward"};
  Context context_;
  NoGrad no_grad_;
  Autocast no_autocast_;
  GradientQueue queue_{context_};
  std::map<int64_t, std::vector<Slot>> reached_;
  std::span<const Milestone> milestones_;  // those still ahead
  std::map<Slot, int64_t> first_readers_;
};

const Tensor& Backward::gradient(size_t output) const {
  require(output < turn_->gradients.size(), turn_->entry.op, "there is no output ", output);
  return turn_->gradients[output];
}

bool Backward::needs(size_t input) const { return turn_->input(input) != nullptr; }

void Backward::accumulate(size_t input, const Tensor& gradient) const {
  const Slot& slot = turn_->input(input);
  if (!slot) return;
  const std::string& op = turn_->entry.op;
  require(gradient.dtype() != DType::int32 && gradient.context() == turn_->pass.context(), op,
          "a gradient must be a floating-point tensor of the same context");
  require(gradient.size() == count_elements(slot->shape), op, "the gradient of input ", input,
          " has shape ", gradient.shape(), ", but the input has ", slot->shape);
  turn_->pass.accumulate(slot, gradient);
}

kernels::Output gradient_target(const Backward& turn, size_t input) {
  const auto& state = BackwardPass::turn_of(turn);
  return turn.needs(input) ? state.pass.target(state.input(input)) : kernels::Output{};
}

Aside aside_if_leaves(const Backward& turn, std::initializer_list<size_t> inputs) {
  const auto& state = BackwardPass::turn_of(turn);
  for (const size_t input : inputs) state.pass.flush_queue_for(state.input(input));
  return {state.pass.context(), std::ranges::all_of(inputs, [&](size_t input) {
            return !turn.needs(input) || state.input(input)->is_leaf();
          })};
}

bool queue_gradients(const Backward& turn, size_t weight, size_t bias, kernels::Matmul product,
                     std::vector<Tensor> operands) {
  const auto& state = BackwardPass::turn_of(turn);
  return state.pass.queue(state.input(weight), state.input(bias), product, std::move(operands));
}

void add_parts(const Backward& turn, size_t input, const Tensor& parts) {
  const auto& state = BackwardPass::turn_of(turn);
  state.pass.add_parts(state.input(input), parts);
}

void catch_up(const Backward& turn) { BackwardPass::turn_of(turn).pass.catch_up(); }

void add_gradient(const Backward& turn, const Tensor& tensor, const Tensor& gradient) {
  if (!tensor.requires_grad()) return;
  const auto& state = BackwardPass::turn_of(turn);
  require(gradient.size() == tensor.size(), state.entry.op, "a gradient of shape ",
          gradient.shape(), " is for a tensor of shape ", tensor.shape());
  state.pass.accumulate(TensorParts::slot(tensor), gradient);
}

void backward(const Tensor& result, const Tensor& gradient, std::span<const Milestone> milestones) {
  require(result.requires_grad(), "backward",
          "the result depends on no parameter or variable, or was computed under NoGrad");
  require(gradient.shape() == result.shape(), "backward", "the gradient has shape ",
          gradient.shape(), ", but the result has ", result.shape());
  require(gradient.dtype() != DType::int32 && gradient.context() == result.context(), "backward",
          "the gradient must be a floating-point tensor of the same context");
  BackwardPass{result.context(), milestones}.run(TensorParts::slot(result), gradient);
}

void backward(const Tensor& result, const Tensor& gradient) { backward(result, gradient, {}); }

void backward(const Tensor& loss) {
  require(loss.size() == 1, "backward", "the loss has shape ", loss.shape(),
          "; reduce it to one element, or pass its gradient");
  backward(loss, Tensor::full(loss.context(), loss.shape(), 1));
}

}  // namespace hs
