#include "src/autograd/recomputed_blocks.h"

#include <cmath>

#include "src/autograd/gradient_loans.h"
#include "src/autograd/state.h"

namespace hs {
namespace {

constexpr double kFlopsToHideALoan = 4'000;
constexpr double kFlopsToHideThePciBus = 12'000;  // 600 TFLOP/s against 50 GB/s

}  // namespace

class RecomputedBlocks::Input {
 public:
  Input(Context context, Tensors tensors, std::weak_ptr<Input> earlier)
      : context_(std::move(context)), tensors_(std::move(tensors)), earlier_(std::move(earlier)) {}
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input() { await_arrival(); }

  /// Returns the originals, which must live until the transfers are joined.
  Tensors put_away(double flops, Thresholds thresholds) {
    Tensors originals = tensors_;
    double bytes = 0;
    for (const Tensor& x : tensors_) bytes += x ? static_cast<double>(bytes_of(x)) : 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (!tensors_[i] || tensors_[i].size() == 0) continue;
      if (flops >= thresholds.to_gradients * bytes && move_to_gradients(tensors_[i])) continue;
      if (flops >= thresholds.to_host * bytes && move_to_host(tensors_[i])) on_host_.push_back(i);
    }
    return originals;
  }

  /// For the block. In backward, the input of the block before it starts to come back meanwhile.
  const Tensors& tensors() {
    if (!std::exchange(has_run_, true)) return tensors_;
    start_return();
    await_arrival();
    if (const auto earlier = earlier_.lock()) earlier->start_return();
    return tensors_;
  }

 private:
  static void move(Tensor& x, const Tensor& place) {
    copy_elements(x, place);
    x = TensorParts::with_slot(place, TensorParts::slot(x));
  }

  bool move_to_gradients(Tensor& x) const {
    GradientLoans* loans = AutogradState::of(context_).loans;
    const Tensor loan = loans ? loans->borrow(x.shape(), x.dtype()) : Tensor{};
    if (!loan) return false;
    state_of(context_).overwrites.forget(range_of(loan));  // it has the values that forward read
    move(x, loan);
    return true;
  }

  bool move_to_host(Tensor& x) const {
    ContextState& state = state_of(context_);
    Memory pinned = state.allocator.allocate_pinned(bytes_of(x), context_.ranks().count());
    if (!pinned) return false;
    state.log.note("inputs of recomputed blocks", "in the host's memory");
    const TransferStream transfer{state.streams};
    move(x, tensor_over(context_, std::move(pinned), x.shape(), x.dtype()));
    return true;
  }

  void start_return() {
    for (const size_t i : std::exchange(on_host_, {})) {
      const Tensor place = uninitialized(context_, tensors_[i].shape(), tensors_[i].dtype());
      const TransferStream transfer{state_of(context_).streams};
      move(tensors_[i], place);
      is_arriving_ = true;
    }
  }

  void await_arrival() {
    if (std::exchange(is_arriving_, false)) state_of(context_).streams.join_transfers();
  }

  Context context_;
  Tensors tensors_;
  std::weak_ptr<Input> earlier_;
  std::vector<size_t> on_host_;
  bool has_run_ = false;
  bool is_arriving_ = false;
};

RecomputedBlocks::RecomputedBlocks(const Context& context)
    : RecomputedBlocks(context, {kFlopsToHideALoan,
                                 context.device().is_cuda() ? kFlopsToHideThePciBus : HUGE_VAL}) {}

RecomputedBlocks::RecomputedBlocks(Context context, Thresholds thresholds)
    : context_(std::move(context)), thresholds_(thresholds) {}

// The last block's input stays where it is, since backward starts with it.
RecomputedBlocks::Tensors RecomputedBlocks::run(Tensors input,
                                                std::function<Tensors(const Tensors&)> block) {
  ContextState& state = state_of(context_);
  const auto last = last_input_.lock();
  const Tensors leaving = last ? last->put_away(last_flops_, thresholds_) : Tensors{};

  const auto own = std::make_shared<Input>(context_, std::move(input), last);
  const double flops_before = state.executor.flops();
  Tensors results =
      recompute(context_, [own, block = std::move(block)] { return block(own->tensors()); });
  state.streams.join_transfers();
  last_input_ = own;
  last_flops_ = state.executor.flops() - flops_before;
  return results;
}

}  // namespace hs
