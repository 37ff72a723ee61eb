#include "src/autograd/backward.h"

#include <algorithm>
#include <utility>

#include "halfstep/autocast.h"
#include "kernels/copy.h"
#include "src/autograd/gradient_loans.h"
#include "src/autograd/gradient_queue.h"
#include "src/autograd/state.h"
#include "src/base/require.h"
#include "src/base/scoped_value.h"
#include "src/tensor/copy_blocks.h"
#include "src/tensor/storage.h"

namespace hs {

class BackwardPass;

using Slot = std::shared_ptr<GradientSlot>;

/// Throws for a tensor that was overwritten after `entry` was recorded. It sees every read, so ops
/// need not declare what they save. The `gradients` of the entry's outputs are newer by nature.
std::function<void(const Tensor&)> saved_tensor_check(const ContextState& state,
                                                      const Tape::Entry& entry,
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

struct Backward::Frame {
  BackwardPass& pass;
  const Tape::Entry& entry;
  std::vector<Tensor> gradients;

  const Slot& input(size_t index) const {
    require(index < entry.inputs.size(), entry.op, "there is no input ", index);
    return entry.inputs[index];
  }

  /// Those that need no gradient do not count.
  bool are_leaves(const std::vector<size_t>& indices) const {
    return std::ranges::all_of(indices,
                               [this](size_t i) { return !input(i) || input(i)->is_leaf(); });
  }
};

/// One walk back along the tape, through the entries that a gradient has reached.
class BackwardPass {
 public:
  BackwardPass(const Context& context, std::span<const GradientHook> hooks)
      : context_(context),
        no_grad_(context),
        no_autocast_(context, Precision::fp32),
        hooks_(hooks) {
    if (!hooks.empty()) first_readers_ = tape_of(context).leaves_from(0);
  }
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;

  void run(const Slot& result, const Tensor& gradient) {
    try {
      accumulate(result, gradient);
      for (call_ready_hooks(); !reached_.empty(); call_ready_hooks()) run_last_entry();
    } catch (...) {
      while (!reached_.empty()) collect_last_gradients();
      finish_leaf_gradients();
      throw;
    }
    finish_leaf_gradients();
  }

  void finish_leaf_gradients() {
    queue_.flush();
    state_of(context_).streams.join_side();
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
    queue_.add(kernels::LayerGradients{product, dbias}, operands);
    return true;
  }

  bool queue(const kernels::Matmul& product, const std::vector<Tensor>& operands) {
    if (!queue_.takes({product})) return false;
    queue_.add(kernels::LayerGradients{product}, operands);
    return true;
  }

  void add_block(const Slot& slot, kernels::BlockCopy copy, const Tensor& stacked) {
    flush_queue_for(slot);
    copy.to = claim(slot);
    slot->is_leaf() ? queue_.add(copy, {stacked, slot->gradient}) : copy_blocks(context_, {copy});
  }

  void accumulate(const Slot& slot, const Tensor& gradient) {
    take_back_loans(slot);
    if (!slot->is_leaf() && !slot->filled && gradient.dtype() == slot->dtype) {
      slot->gradient = view_of(gradient, slot->shape);  // shared until someone adds to it
      mark_reached(slot);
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
    ContextState& state = state_of(context_);
    if (slot->is_leaf() && !state.streams.on_side_stream()) {
      // The main stream reaches a leaf at a model's inputs, where no more layers are to come.
      queue_.flush();
      if (slot->filled) state.streams.join_side();  // its first part may still be on the way
    }
    return claim(slot);
  }

  void mark_loss_scaled() { loss_scaled_ = true; }

  const Context& context() const { return context_; }
  static const Backward::Frame& frame_of(const Backward& backward) { return *backward.frame_; }

 private:
  void take_back_loans(const Slot& slot) {
    GradientLoans* loans = AutogradState::of(context_).loans;
    if (!loans || !slot || !slot->is_leaf()) return;
    loans->take_back(*slot, [this] { finish_leaf_gradients(); });
  }

  kernels::Output claim(const Slot& slot) {
    if (!slot->gradient) {
      slot->gradient = uninitialized(context_, slot->shape, slot->dtype);
    } else if (!slot->is_leaf() && !TensorParts::is_sole_owner(slot->gradient)) {
      const ScopedValue is_no_saved_tensor{state_of(context_).before_read, nullptr};
      slot->gradient = copy_of(slot->gradient, slot->dtype);
    }
    kernels::Output output = out(slot->gradient);
    output.accumulate = slot->filled;
    if (slot->is_leaf()) {
      fill_leaf(slot);
    } else if (!slot->filled) {
      mark_reached(slot);
    }
    return output;
  }

  void mark_reached(const Slot& slot) {
    slot->filled = true;
    reached_[slot->entry].push_back(slot);
  }

  /// A replay must leave the host's view of a leaf as this pass does.
  void fill_leaf(const Slot& slot) {
    note_overwrite(slot->gradient);
    Recorder& recorder = state_of(context_).recorder;
    const int64_t capture = recorder.capture_number();
    const bool is_settled = std::exchange(slot->settled_in, capture) == capture;
    if (slot->filled && is_settled && (!loss_scaled_ || slot->scaled_at_version)) return;

    recorder.host_effect([slot, adds = slot->filled, scaled = loss_scaled_] {
      // The kernels add to the gradient, but a `zero_grad` since the capture has dropped it.
      if (adds && !slot->filled) {
        launch(slot->gradient.context(),
               kernels::Fill{out(slot->gradient), slot->gradient.size(), 0});
      }
      if (!slot->filled) slot->scaled_at_version.reset();
      if (scaled) slot->scaled_at_version = TensorParts::view(slot->gradient).storage->version;
      slot->filled = true;
    });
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

  void call_ready_hooks() {
    const auto is_done = [this](const Tensor& leaf) { return is_done_with(leaf); };
    while (!hooks_.empty() && std::ranges::all_of(hooks_.front().leaves, is_done)) {
      queue_.flush();
      hooks_.front().on_ready();
      hooks_ = hooks_.subspan(1);
    }
  }

  void run_last_entry() {
    const auto entry = tape_of(context_).take(reached_.rbegin()->first);
    if (!entry) {
      refuse("backward", "an earlier backward has freed the ops behind this result; ",
             "add the losses and call backward once, or run the forward pass again");
    }
    // Before the op takes the addresses of what it has saved, which this may move.
    for (const Slot& input : entry->inputs) take_back_loans(input);
    const Backward::Frame frame{*this, *entry, collect_last_gradients(entry->outputs)};
    const TraceRange range{entry->op.c_str()};
    ContextState& state = state_of(context_);
    const ScopedValue check{state.before_read, saved_tensor_check(state, *entry, frame.gradients)};
    entry->backward(Backward{frame});
  }

  TraceRange range_{"backward"};
  Context context_;
  NoGrad no_grad_;
  Autocast no_autocast_;
  GradientQueue queue_{context_};
  std::map<int64_t, std::vector<Slot>> reached_;
  std::span<const GradientHook> hooks_;  // those still ahead
  std::map<Slot, int64_t> first_readers_;
  bool loss_scaled_ = false;
};

const Tensor& Backward::gradient(size_t output) const {
  require(output < frame_->gradients.size(), frame_->entry.op, "there is no output ", output);
  return frame_->gradients[output];
}

bool Backward::needs(size_t input) const { return frame_->input(input) != nullptr; }

void Backward::accumulate(size_t input, const Tensor& gradient) const {
  const Slot& slot = frame_->input(input);
  if (!slot) return;
  const std::string& op = frame_->entry.op;
  require(gradient.dtype() != DType::int32 && gradient.context() == frame_->pass.context(), op,
          "a gradient must be a floating-point tensor of the same context");
  require(gradient.size() == count_elements(slot->shape), op, "the gradient of input ", input,
          " has shape ", gradient.shape(), ", but the input has ", slot->shape);
  frame_->pass.accumulate(slot, gradient);
}

kernels::Output gradient_target(const Backward& node, size_t input) {
  const auto& frame = BackwardPass::frame_of(node);
  return node.needs(input) ? frame.pass.target(frame.input(input)) : kernels::Output{};
}

SideStream side_stream_if_leaves(const Backward& node, const std::vector<size_t>& inputs) {
  const auto& frame = BackwardPass::frame_of(node);
  for (const size_t input : inputs) frame.pass.flush_queue_for(frame.input(input));
  return SideStream{state_of(frame.pass.context()).streams, frame.are_leaves(inputs)};
}

bool queue_gradients(const Backward& node, size_t weight, size_t bias, kernels::Matmul product,
                     std::vector<Tensor> operands) {
  const auto& frame = BackwardPass::frame_of(node);
  return frame.pass.queue(frame.input(weight), frame.input(bias), product, std::move(operands));
}

bool queue_stacked_gradients(const Backward& node, const std::vector<size_t>& inputs,
                             const kernels::Matmul& product, const std::vector<Tensor>& operands) {
  const auto& frame = BackwardPass::frame_of(node);
  return frame.are_leaves(inputs) && frame.pass.queue(product, operands);
}

void add_block(const Backward& node, size_t input, kernels::BlockCopy copy, const Tensor& stacked) {
  const auto& frame = BackwardPass::frame_of(node);
  frame.pass.add_block(frame.input(input), copy, stacked);
}

void add_parts(const Backward& node, size_t input, const Tensor& parts) {
  const auto& frame = BackwardPass::frame_of(node);
  frame.pass.add_parts(frame.input(input), parts);
}

void finish_leaf_gradients(const Backward& node) {
  BackwardPass::frame_of(node).pass.finish_leaf_gradients();
}

void mark_loss_scaled(const Backward& node) {
  BackwardPass::frame_of(node).pass.mark_loss_scaled();
}

void add_gradient(const Backward& node, const Tensor& tensor, const Tensor& gradient) {
  if (!tensor.requires_grad()) return;
  const auto& frame = BackwardPass::frame_of(node);
  require(gradient.size() == tensor.size(), frame.entry.op, "a gradient of shape ",
          gradient.shape(), " is for a tensor of shape ", tensor.shape());
  frame.pass.accumulate(TensorParts::slot(tensor), gradient);
}

void backward(const Tensor& result, const Tensor& gradient, std::span<const GradientHook> hooks) {
  require(result.requires_grad(), "backward",
          "the result depends on no parameter or variable, or was computed under NoGrad");
  require(gradient.shape() == result.shape(), "backward", "the gradient has shape ",
          gradient.shape(), ", but the result has ", result.shape());
  require(gradient.dtype() != DType::int32 && gradient.context() == result.context(), "backward",
          "the gradient must be a floating-point tensor of the same context");
  BackwardPass{result.context(), hooks}.run(TensorParts::slot(result), gradient);
}

void backward(const Tensor& result, const Tensor& gradient) { backward(result, gradient, {}); }

void backward(const Tensor& loss) {
  require(loss.size() == 1, "backward", "the loss has shape ", loss.shape(),
          "; reduce it to one element, or pass its gradient");
  backward(loss, Tensor::full(loss.context(), loss.shape(), 1));
}

}  // namespace hs
