#include "src/train/micro_batches.h"

#include "halfstep/autograd.h"
#include "halfstep/ops.h"
#include "kernels/copy.h"
#include "kernels/target_shares.h"
#include "src/base/require.h"
#include "src/data/batch_layout.h"
#include "src/tensor/storage.h"

namespace hs {

MicroBatches::MicroBatches(Context context, int64_t count, int32_t ignored_target)
    : context_(std::move(context)), count_(count), ignored_target_(ignored_target) {
  require(count > 0, "TrainStep", "micro_batches must be at least 1");
}

Tensor MicroBatches::find_gradients(const Batch& batch, const LossFunction& forward,
                                    const Tensor& scale, OptimizerEngine& optimizer) const {
  if (count_ == 1 && !state_of(context_).communicator.has_network()) {
    Tensor loss = forward(batch);
    backward(loss, scale);
    return loss;
  }
  const Tensor shares = shares_of(batch);
  const Tensor scales = mul(own_of(shares), scale);
  const Tensor losses = room_for_parts();
  for (int64_t i = 0; i < count_; ++i) {
    const Tensor loss = forward(part_of(batch, i));
    copy_elements(loss, view_of(own_of(losses), {}, i));
    const Tensor weight = view_of(scales, {}, i);
    i + 1 < count_ ? backward(loss, weight) : optimizer.last_backward(loss, weight);
  }
  exchange(kernels::Collective::Kind::all_gather, losses);
  return sum(mul(losses, shares));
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

Tensor MicroBatches::room_for_parts() const {
  return uninitialized(context_, {context_.ranks().count() * count_}, DType::fp32);
}

Tensor MicroBatches::own_of(const Tensor& parts) const {
  return view_of(parts, {count_}, context_.ranks().rank() * count_);
}

Tensor MicroBatches::shares_of(const Batch& batch) const {
  Tensor shares = room_for_parts();
  const Tensor& targets = batch.targets;
  if (targets && targets.dtype() == DType::int32 && targets.size() >= count_) {
    launch(context_, kernels::CountTargets{data<int32_t>(targets), count_, targets.size() / count_,
                                           ignored_target_, data<float>(own_of(shares))});
  } else {
    launch(context_,
           kernels::Fill{out(own_of(shares)), count_, static_cast<float>(count_rows(batch))});
  }
  exchange(kernels::Collective::Kind::all_gather, shares);
  launch(context_, kernels::CountsToShares{data<float>(shares), shares.size()});
  return shares;
}

}  // namespace hs
