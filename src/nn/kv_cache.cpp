#include "halfstep/kv_cache.h"

#include "halfstep/ops.h"
#include "src/tensor/storage.h"

namespace hs {

KvPages::KvPages(const KvPages& other)
    : count_(other.count_), page_size_(other.page_size_), layers_(other.layers_) {
  for (Tensor& layer : layers_) layer = copy_of(layer, layer.dtype());
}

void KvPages::add_pages(int64_t more) {
  for (Tensor& layer : layers_) {
    const Tensor larger =
        uninitialized(layer.context(), {count_ + more, page_size_, layer.dim(2)}, layer.dtype());
    copy_elements(layer, view_of(larger, layer.shape()));
    layer = larger;
    state_of(layer.context()).allocator.trim();  // the next layer's would not fit in the old memory
  }
  count_ += more;
}

void KvPages::lengthen_pages(int64_t more) {
  for (Tensor& layer : layers_) {
    const Tensor room = Tensor::zeros(layer.context(), {count_, more, layer.dim(2)}, layer.dtype());
    layer = concat({layer, room}, 1);
  }
  page_size_ += more;
}

const Tensor& KvPages::layer(size_t index, const Tensor& like, int64_t width) {
  while (layers_.size() <= index) {
    layers_.push_back(uninitialized(like.context(), {count_, page_size_, width}, like.dtype()));
  }
  return layers_[index];
}

}  // namespace hs
