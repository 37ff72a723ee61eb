#include "src/autograd/tape.h"

#include <algorithm>
#include <utility>

#include "src/autograd/state.h"
#include "src/base/require.h"
#include "src/tensor/storage.h"

namespace hs {

GradientSlot::~GradientSlot() {
  if (tape) tape->note_output_gone(entry);
}

int64_t Tape::append(Entry entry) {
  entries_.emplace_hint(entries_.end(), next_, std::move(entry));
  return next_++;
}

std::optional<Tape::Entry> Tape::take(int64_t number) {
  auto node = entries_.extract(number);
  if (!node) return std::nullopt;
  return std::move(node.mapped());
}

void Tape::note_output_gone(int64_t number) {
  const auto found = entries_.find(number);
  if (found == entries_.end() || ++found->second.outputs_gone < found->second.outputs) return;
  // Destroying an entry frees its inputs, which comes back here. A list keeps the stack flat.
  discarded_.push_back(std::move(entries_.extract(found).mapped()));
  if (std::exchange(discarding_, true)) return;
  while (!discarded_.empty()) {
    const Entry doomed = std::move(discarded_.back());
    discarded_.pop_back();
  }
  discarding_ = false;
}

std::map<std::shared_ptr<GradientSlot>, int64_t> Tape::leaves_from(int64_t first) const {
  std::map<std::shared_ptr<GradientSlot>, int64_t> leaves;
  for (auto entry = entries_.lower_bound(first); entry != entries_.end(); ++entry) {
    for (const auto& input : entry->second.inputs) {
      if (input && input->is_leaf()) leaves.emplace(input, entry->first);
    }
  }
  return leaves;
}

std::vector<const GradientSlot*> Tape::sources_from(int64_t first) const {
  std::vector<const GradientSlot*> sources;
  for (auto entry = entries_.lower_bound(first); entry != entries_.end(); ++entry) {
    for (const auto& input : entry->second.inputs) {
      if (input && input->is_older_than(first)) sources.push_back(input.get());
    }
  }
  return sources;
}

bool has_scaled_gradient(const Tensor& leaf) {
  const GradientSlot& slot = *TensorParts::slot(leaf);
  // A program that has written to it since may have unscaled it by hand.
  return slot.filled && slot.scaled_at_version == TensorParts::view(slot.gradient).storage->version;
}

std::vector<Tensor> detached_outputs(std::string_view op, std::vector<Tensor> outputs) {
  require(!outputs.empty(), op, "an op needs an output");
  for (Tensor& output : outputs) {
    require(output && output.dtype() != DType::int32, op, "outputs must be floating-point tensors");
    output = output.detach();
  }
  return outputs;
}

bool will_record(const std::vector<Tensor>& inputs) {
  return std::ranges::any_of(inputs, [](const Tensor& input) {
    return input.requires_grad() && modes_of(input.context()).record_gradients;
  });
}

std::vector<Tensor> put_on_tape(std::string_view op, const std::vector<Tensor>& inputs,
                                std::vector<Tensor> outputs, BackwardFunction backward) {
  const Context context = outputs[0].context();
  ContextState& state = state_of(context);
  Tape::Entry entry{.op = std::string{op},
                    .outputs = outputs.size(),
                    .backward = std::move(backward),
                    .recorded_at = state.overwrites.now(),
                    .watch = state.overwrites.watch(),
                    .capture = state.recorder.capture_number()};
  for (const Tensor& input : inputs) {
    require(!input || input.context() == context, op, "the tensors are of different contexts");
    entry.inputs.push_back(input.requires_grad() ? TensorParts::slot(input) : nullptr);
  }
  const int64_t number = tape_of(context).append(std::move(entry));
  for (size_t i = 0; i < outputs.size(); ++i) {
    auto slot = std::make_shared<GradientSlot>(outputs[i]);
    slot->tape = AutogradState::of(context).tape;
    slot->entry = number;
    slot->output = i;
    outputs[i] = TensorParts::with_slot(outputs[i], std::move(slot));
  }
  return outputs;
}

std::vector<Tensor> record(std::string_view op, const std::vector<Tensor>& inputs,
                           std::vector<Tensor> outputs, BackwardFunction backward) {
  outputs = detached_outputs(op, std::move(outputs));
  if (!will_record(inputs)) return outputs;
  return put_on_tape(op, inputs, std::move(outputs), std::move(backward));
}

Tensor record(std::string_view op, const std::vector<Tensor>& inputs, const Tensor& output,
              BackwardFunction backward) {
  return record(op, inputs, std::vector{output}, std::move(backward))[0];
}

Tensor variable(const Tensor& values) {
  require(values.dtype() != DType::int32, "variable", "an int32 tensor has no gradient");
  return TensorParts::with_slot(values, std::make_shared<GradientSlot>(values));
}

bool Tensor::requires_grad() const { return slot_ && !slot_->frozen; }

Tensor Tensor::grad() const {
  return slot_ && slot_->is_leaf() && slot_->filled ? view_of(slot_->gradient, shape()) : Tensor{};
}

}  // namespace hs
