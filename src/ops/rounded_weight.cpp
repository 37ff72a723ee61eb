#include "src/ops/rounded_weight.h"

#include <algorithm>

#include "src/tensor/encoded.h"

namespace hs {

struct RoundedWeight {
  /// Unless it has the values of `weight` already.
  void refresh(const Tensor& weight) {
    const OverwriteLog& log = state_of(weight.context()).overwrites;
    if (rounded_at && !log.was_overwritten(range_of(weight), *rounded_at, log.now())) return;
    launch(weight.context(), kernels::CastToFp8{in(weight), matrix.output()});
    note_overwrite(matrix.transposed.values);  // which a backward pass may still wait for
    rounded_at = log.now();
  }

  Matrix matrix;
  std::shared_ptr<void> watch;
  std::optional<int64_t> rounded_at{};
};

namespace {

bool is_frozen_parameter(const Tensor& weight) {
  const View& view = TensorParts::view(weight);
  return view.storage->stands_for_fp32 && !is_quantized(weight) && view.offset == 0 &&
         !weight.requires_grad();
}

/// Such a weight changes in the middle of each replay.
bool is_written_by_this_graph(const Tensor& weight) {
  const Recording* recording = state_of(weight.context()).recorder.recording();
  const auto overlaps = [own = range_of(weight)](const ByteRange& range) {
    return range.overlaps(own);
  };
  return recording && std::ranges::any_of(recording->written, overlaps);
}

}  // namespace

std::optional<Matrix> kept_in_fp8(const Tensor& weight) {
  const Context& context = weight.context();
  if (!is_frozen_parameter(weight) || modes_of(context).recomputes ||
      is_written_by_this_graph(weight)) {
    return std::nullopt;
  }
  ContextState& state = state_of(context);
  std::shared_ptr<RoundedWeight>& kept = storage_of(weight).rounded;
  if (kept && Shape{kept->matrix.plain.rows, kept->matrix.plain.depth} != weight.shape())
    return std::nullopt;
  if (!kept) {
    state.recorder.outside_capture([&] {
      kept = std::make_shared<RoundedWeight>(RoundedWeight{
          Matrix::allocate(context, weight.dim(0), weight.dim(1), Rounding::e4m3, {true, true}),
          state.overwrites.watch()});
    });
  }
  state.recorder.host_effect([weight, own = kept] {
    state_of(weight.context()).recorder.outside_capture([&] { own->refresh(weight); });
  });
  return kept->matrix;
}

}  // namespace hs
