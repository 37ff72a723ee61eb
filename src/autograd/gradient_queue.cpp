#include "src/autograd/gradient_queue.h"

#include <algorithm>

#include "src/tensor/copy_blocks.h"
#include "src/tensor/kernel_choice.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr int64_t kMostBytesHeld = 768 << 20;
constexpr size_t kMostCopies = 64;

}  // namespace

bool GradientQueue::takes(const kernels::LayerGradients& layer) const {
  return context_.kernels().matmul == KernelChoice::fused && choose_kernel(context_, layer).kernel;
}

void GradientQueue::add(const kernels::LayerGradients& layer, const std::vector<Tensor>& operands) {
  const kernels::MatmulShape& s = layer.product.shape;
  const int64_t bytes = (s.m + s.n) * s.k * size_of(layer.product.a.dtype);
  const auto* kernel = choose_kernel(context_, layer).kernel;
  const auto fits = [&](const auto& gpu) { return kernel->has_room(gpu, gathered_, layer); };
  if (bytes_ + bytes > kMostBytesHeld || !state_of(context_).executor.ask_gpu(fits)) flush();
  kernel_ = kernel;
  gathered_.layers.push_back(layer);
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  bytes_ += bytes;
}

void GradientQueue::add(const kernels::PartSum& sum, const std::vector<Tensor>& operands) {
  if (sums_.sums.size() == kernels::GatheredSums::kMost) flush();
  sums_.sums.push_back(sum);
  operands_.insert(operands_.end(), operands.begin(), operands.end());
}

void GradientQueue::add(const kernels::BlockCopy& copy, const std::vector<Tensor>& operands) {
  if (copies_.size() == kMostCopies) flush();
  copies_.push_back(copy);
  operands_.insert(operands_.end(), operands.begin(), operands.end());
}

bool GradientQueue::will_write(const Tensor& gradient) const {
  const void* address = address_of(gradient);
  const auto layer_writes = [&](const kernels::LayerGradients& layer) {
    return layer.product.c.data == address || layer.dbias.data == address;
  };
  const auto sum_writes = [&](const kernels::PartSum& sum) { return sum.y.data == address; };
  const auto copy_writes = [&](const kernels::BlockCopy& copy) { return copy.to.data == address; };
  return std::ranges::any_of(gathered_.layers, layer_writes) ||
         std::ranges::any_of(sums_.sums, sum_writes) || std::ranges::any_of(copies_, copy_writes);
}

void GradientQueue::flush() {
  if (operands_.empty()) return;
  const std::vector<Tensor> operands = std::exchange(operands_, {});
  const kernels::GroupedGemm gathered = std::exchange(gathered_, {});
  const kernels::GatheredSums sums = std::exchange(sums_, {});
  const std::vector<kernels::BlockCopy> copies = std::exchange(copies_, {});
  bytes_ = 0;
  const SideStream side{state_of(context_).streams};
  for (const Tensor& operand : operands) address_of(operand);  // which holds it for the side stream
  if (!sums.sums.empty()) launch(context_, sums);
  if (!gathered.layers.empty()) launch_layers(gathered);
  copy_blocks(context_, copies);
}

void GradientQueue::launch_layers(const kernels::GroupedGemm& gathered) const {
  ContextState& state = state_of(context_);
  // In deterministic mode a layer's bits do not depend on which others wait with it.
  if (state.settings.deterministic ||
      state.executor.ask_gpu([&](const auto& gpu) { return kernel_->is_faster(gpu, gathered); })) {
    state.log.note("weight gradients", kernel_->name);
    launch(context_, kernel_->launcher, gathered);
    return;
  }
  for (const auto& [product, dbias] : gathered.layers) {
    state.executor.launch(product);
    const kernels::Axis axis{.length = product.shape.k, .inner = product.shape.m};
    if (dbias.data) state.executor.launch(kernels::Sum{product.a, dbias, axis});
  }
}

}  // namespace hs
