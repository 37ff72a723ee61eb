#include "src/autograd/gradient_queue.h"

#include <algorithm>
#include <utility>

#include "kernels/reduce.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr int64_t kMostBytesHeld = 768 << 20;

}  // namespace

bool GradientQueue::takes(const kernels::LayerGradients& layer) const {
  return context_.kernels().matmul == KernelChoice::fused &&
         runtime_of(context_).ask_gpu([&](const auto& gpu) { return can_run(gpu, layer); });
}

void GradientQueue::add(const kernels::LayerGradients& layer, const std::vector<Tensor>& operands) {
  const kernels::MatmulShape& s = layer.product.shape;
  const int64_t bytes = (s.m + s.n) * s.k * size_of(layer.product.a.dtype);
  const auto fits = [&](const auto& gpu) { return has_room(gpu, gathered_, layer); };
  if (bytes_ + bytes > kMostBytesHeld || !runtime_of(context_).ask_gpu(fits)) flush();
  gathered_.layers.push_back(layer);
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  bytes_ += bytes;
}

bool GradientQueue::will_write(const Tensor& gradient) const {
  const void* address = address_of(gradient);
  return std::ranges::any_of(gathered_.layers, [&](const kernels::LayerGradients& layer) {
    return layer.product.c.data == address || layer.dbias.data == address;
  });
}

void GradientQueue::flush() {
  if (gathered_.layers.empty()) return;
  const kernels::GatheredGradients gathered = std::exchange(gathered_, {});
  const std::vector<Tensor> operands = std::exchange(operands_, {});
  bytes_ = 0;
  Runtime& runtime = runtime_of(context_);
  const Aside aside{context_, true};
  for (const Tensor& operand : operands) address_of(operand);  // which holds it for the side lane
  if (runtime.ask_gpu([&](const auto& gpu) { return is_faster(gpu, gathered); })) {
    runtime.note("weight gradients", "gathered, on wgmma");
    runtime.launch_on_gpu(gathered);
    return;
  }
  for (const auto& [product, dbias] : gathered.layers) {
    runtime.launch(product);
    const kernels::Axis axis{.length = product.shape.k, .inner = product.shape.m};
    if (dbias.data) runtime.launch(kernels::Sum{product.a, dbias, axis});
  }
}

}  // namespace hs
