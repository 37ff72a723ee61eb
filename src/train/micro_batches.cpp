#include "src/train/micro_batches.h"

#include "halfstep/autograd.h"
#include "halfstep/ops.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "src/autograd/gradient_loans.h"
#include "src/base/require.h"
#include "src/tensor/batch_layout.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

/// Between one part of `all`, which has as many bytes as `one` for each, and `one`. It keeps only
/// addresses, since a tensor of a graph's pool must not outlive the capture.
class PartCopy {
 public:
  PartCopy(const Tensor& all, const Tensor& one)
      : all_(static_cast<std::byte*>(address_of(all))),
        one_(address_of(one)),
        bytes_(bytes_of(one)) {}

  kernels::CopyBytes load(int64_t index) const { return {all_ + index * bytes_, one_, bytes_}; }
  kernels::CopyBytes store(int64_t index) const { return {one_, all_ + index * bytes_, bytes_}; }

 private:
  std::byte* all_;
  void* one_;
  int64_t bytes_;
};

kernels::CopyBytes copying(const kernels::RandomState* from, kernels::RandomState* to) {
  return {from, to, sizeof(kernels::RandomState)};
}

}  // namespace

MicroBatches::MicroBatches(Context context, int64_t count, int32_t ignored_target)
    : context_(std::move(context)),
      count_(count),
      ignored_target_(ignored_target),
      random_before_step_(context_, 1),
      fences_(count > 2 ? kAhead : 0) {
  require(count > 0, "TrainStep", "micro_batches must be at least 1");
  for (auto& fence : fences_) fence = state_of(context_).backend->make_fence();
}

Tensor MicroBatches::find_gradients(const Batch& batch, const LossFunction& forward,
                                    const Tensor& scale, OptimizerEngine& optimizer) const {
  if (count_ == 1 && !state_of(context_).communicator.has_network()) {
    // An eager step might replay a graph that writes the gradients, unknown to the loans.
    const ParameterStore& store = ParameterStore::of(optimizer.parameters());
    const bool lends = state_of(context_).recorder.recording() != nullptr;
    const GradientLoans loans{context_, lends ? store.lendable_gradients() : std::vector<Tensor>{}};
    Tensor loss = forward(batch);
    backward(loss, scale);
    return loss;
  }
  if (count_ > 2) {
    launch(context_, copying(state_of(context_).random.state(), random_before_step_.data()));
  }
  const Tensor shares = shares_of(batch);
  const Tensor losses = allocate_parts();
  const Parts parts{batch, forward, mul(own_of(shares), scale), own_of(losses)};
  if (count_ > 1) backward(loss_of(parts, 0), view_of(parts.scales, {}));
  if (count_ > 2) add_inner_parts(parts);
  optimizer.last_backward(loss_of(parts, count_ - 1), view_of(parts.scales, {}, count_ - 1));
  exchange(kernels::Collective::Kind::all_gather, losses);
  return sum(mul(losses, shares));
}

Tensor MicroBatches::loss_of(const Parts& parts, int64_t index) const {
  Tensor loss = parts.forward(part_of(parts.batch, index));
  copy_elements(loss, view_of(parts.losses, {}, index));
  return loss;
}

void MicroBatches::add_inner_parts(const Parts& parts) const {
  const auto add = [&](int64_t i) { backward(loss_of(parts, i), view_of(parts.scales, {}, i)); };
  const ContextState& state = state_of(context_);
  if (state.executor.can_record_loop()) {
    record_inner_parts(parts);
  } else if (state.recorder.recording()) {
    for (int64_t i = 1; i + 1 < count_; ++i) add(i);
  } else {
    for_each_inner_part(add);
  }
}

void MicroBatches::record_inner_parts(const Parts& parts) const {
  const Tensor scale = uninitialized(context_, {}, DType::fp32);
  const Tensor loss = uninitialized(context_, {}, DType::fp32);
  std::vector inputs{PartCopy{parts.scales, scale}};
  const Batch part = parts.batch.map([&](const Tensor& all) {
    if (all.rank() == 0) return all;
    Shape shape = all.shape();
    shape[0] /= count_;
    Tensor one = uninitialized(context_, std::move(shape), all.dtype());
    inputs.emplace_back(all, one);
    return one;
  });

  const auto add = [&] {
    const Tensor found = parts.forward(part);
    copy_elements(found, loss);
    backward(found, scale);
  };
  const auto repeat = [this, inputs, output = PartCopy{parts.losses, loss}](const Command& body) {
    for_each_inner_part([&](int64_t i) {
      for (const PartCopy& input : inputs) launch(context_, input.load(i));
      body();
      launch(context_, output.store(i));
    });
  };
  state_of(context_).executor.record_loop(count_ - 2, add, repeat);
}

void MicroBatches::for_each_inner_part(const std::function<void(int64_t)>& launch_part) const {
  for (int64_t i = 1; i + 1 < count_; ++i) {
    Fence& fence = *fences_[i % kAhead];
    fence.wait();
    try {
      if (check_) check_();
    } catch (...) {
      launch(context_, copying(random_before_step_.data(), state_of(context_).random.state()));
      throw;
    }
    launch_part(i);
    fence.set();
  }
}

Batch MicroBatches::part_of(const Batch& batch, int64_t index) const {
  if (count_ == 1) return batch;
  return batch.map([&](const Tensor& tensor) {
    if (tensor.rank() == 0) return tensor;
    require(tensor.dim(0) % count_ == 0, "TrainStep", "a batch of shape ", tensor.shape(),
            " does not divide into ", count_, " micro-batches");
    const int64_t rows = tensor.dim(0) / count_;
    return slice(tensor, index * rows, (index + 1) * rows);
  });
}

Tensor MicroBatches::allocate_parts() const {
  return uninitialized(context_, {context_.ranks().count() * count_}, DType::fp32);
}

Tensor MicroBatches::own_of(const Tensor& parts) const {
  return view_of(parts, {count_}, context_.ranks().rank() * count_);
}

Tensor MicroBatches::shares_of(const Batch& batch) const {
  Tensor shares = allocate_parts();
  const Tensor& targets = batch.targets;
  if (targets && targets.dtype() == DType::int32 && targets.size() >= count_) {
    const Tensor counted = ne(targets, ignored_target_);
    launch(context_,
           kernels::Sum{in(counted), out(own_of(shares)), {count_, targets.size() / count_}});
  } else {
    launch(context_,
           kernels::Fill{out(own_of(shares)), count_, static_cast<float>(count_rows(batch))});
  }
  exchange(kernels::Collective::Kind::all_gather, shares);
  return div(shares, maximum(sum(shares), 1));  // zeros if nothing counts
}

}  // namespace hs
