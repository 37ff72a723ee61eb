#include "src/autograd/gradient_loans.h"

#include <algorithm>

#include "src/autograd/state.h"

namespace hs {
namespace {

void move_to_own_memory(const std::shared_ptr<Storage>& storage, int64_t size) {
  const Tensor copy = copy_of(TensorParts::make(storage, 0, {size}), storage->dtype);
  *storage = *TensorParts::view(copy).storage;
}

}  // namespace

GradientLoans::GradientLoans(const Context& context, const std::vector<Tensor>& gradients,
                             int64_t least_bytes)
    : least_bytes_(least_bytes), current_(AutogradState::of(context).loans, this) {
  for (const Tensor& gradient : gradients) {
    if (!idle_.empty() && range_of(idle_.back()).end == range_of(gradient).begin) {
      idle_.back() = view_of(idle_.back(), {idle_.back().size() + gradient.size()});
    } else {
      idle_.push_back(gradient);
    }
  }
}

Tensor GradientLoans::borrow(const Shape& shape, DType dtype, const GradientSlot* leaf) {
  const int64_t size = count_elements(shape);
  const int64_t bytes = kernels::round_up(size * size_of(dtype), Backend::kAlignment);
  const ByteRange own = leaf && leaf->gradient ? range_of(leaf->gradient) : ByteRange{};
  for (const Tensor& idle : idle_) {
    // Nothing runs beside the forward pass, so what it has let go of is free at once.
    std::erase_if(loans_, [](const Loan& loan) { return loan.storage.expired(); });
    const ByteRange room = range_of(idle);
    ByteRange range{room.begin, room.begin + bytes};
    for (const Loan& loan : loans_) {
      if (loan.range.overlaps(range)) range = {loan.range.end, loan.range.end + bytes};
    }
    if (room.overlaps(own) && range.end > own.begin) break;
    if (range.end > room.end) continue;

    std::byte* address = static_cast<std::byte*>(address_of(idle)) + (range.begin - room.begin);
    Tensor loan = tensor_over(idle.context(), {storage_of(idle).memory, address}, shape, dtype);
    note_overwrite(loan);
    loans_.insert(std::ranges::lower_bound(loans_, range, {}, &Loan::range),
                  {range, TensorParts::view(loan).storage, size});
    return loan;
  }
  return {};
}

void GradientLoans::take_back(const GradientSlot& leaf, const std::function<void()>& finish) {
  idle_.clear();
  if (!leaf.gradient) return;
  const auto due = std::ranges::partition(
      loans_, [&](const Loan& loan) { return !loan.range.overlaps(range_of(leaf.gradient)); });
  if (due.empty()) return;
  finish();
  for (const Loan& loan : due) {
    if (const auto storage = loan.storage.lock()) move_to_own_memory(storage, loan.size);
  }
  loans_.erase(due.begin(), due.end());
}

Tensor room_until_backward(const Tensor& weight, Shape shape, DType dtype) {
  GradientLoans* loans = AutogradState::of(weight.context()).loans;
  if (loans && count_elements(shape) * size_of(dtype) >= loans->least_bytes()) {
    if (Tensor loan = loans->borrow(shape, dtype, TensorParts::slot(weight).get())) return loan;
  }
  return uninitialized(weight.context(), std::move(shape), dtype);
}

}  // namespace hs
