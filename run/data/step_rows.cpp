#include "run/data/step_rows.h"

#include <algorithm>
#include <utility>

#include "halfstep/ops.h"
#include "src/base/host_random.h"

namespace hs {
namespace {

/// Rows are sorted by length among this many steps' worth, so their order stays mostly random.
constexpr int64_t kGroupedSteps = 64;

void group_by_length(const RowSource& source, std::span<int64_t> window, int64_t rows,
                     HostRandom& random) {
  std::vector<std::tuple<std::pair<int64_t, int64_t>, size_t, int64_t>> sorted;
  for (const int64_t index : window)
    sorted.emplace_back(source.lengths(index), sorted.size(), index);
  std::ranges::sort(sorted);
  auto next = window.begin();
  for (const int64_t step : random.permutation(std::ssize(window) / rows)) {
    for (int64_t row = 0; row < rows; ++row) *next++ = std::get<2>(sorted[(step * rows) + row]);
  }
}

}  // namespace

StepOrder::StepOrder(RowSource source, const Config& config)
    : source_(std::move(source)),
      shuffles_(config.data.shuffle),
      spans_epochs_(config.data.span_epochs),
      seed_(static_cast<uint64_t>(config.seed)) {}

std::vector<int64_t> StepOrder::indices(int64_t position, int64_t rows) {
  const int64_t size = source_.size;
  const int64_t end = position + (spans_epochs_ ? rows : rows_within_epoch(position, rows, size));
  std::vector<int64_t> step;
  for (int64_t at = position; at < end; ++at) {
    const int64_t epoch = at / size;
    if (shuffles_ && std::exchange(epoch_, epoch) != epoch)
      order_epoch(spans_epochs_ ? (((position - (epoch * size)) % rows) + rows) % rows : 0, rows);
    step.push_back(shuffles_ ? order_[at % size] : at % size);
  }
  return step;
}

void StepOrder::order_epoch(int64_t first, int64_t rows) {
  HostRandom random{seed_, RandomUse::data_order, static_cast<uint64_t>(epoch_)};
  order_ = random.permutation(source_.size);
  while (source_.lengths && first + rows < source_.size) {
    const int64_t steps = std::min(kGroupedSteps, (source_.size - first) / rows);
    group_by_length(source_, std::span{order_}.subspan(first, steps * rows), rows, random);
    first += steps * rows;
  }
}

Batch filled_batch(const Context& context, const RowSource& source, RowSource::Indices step,
                   int64_t first, int64_t count) {
  std::vector<int64_t> own(count);
  for (int64_t i = 0; i < count; ++i) own[i] = step[(first + i) % std::ssize(step)];
  Batch batch = source.batch(context, own, step);
  const int64_t counted = std::clamp<int64_t>(std::ssize(step) - first, 0, count);
  if (!source.has_blank_rows) {
    const auto room = static_cast<float>(context.ranks().count() * count);
    std::vector<float> weights(counted, room / static_cast<float>(step.size()));
    weights.resize(count);
    batch.extras[kRowWeights] = Tensor::from_floats(context, {count}, weights);
  } else if (counted < count) {
    const Tensor blank = slice(batch.targets, counted, count);
    blank.copy_from(Tensor::from_ints(context, blank.shape(),
                                      std::vector<int32_t>(blank.size(), kIgnoredTarget)));
  }
  return batch;
}

Tensor mean_over_rows(const Tensor& losses, const Batch& batch) {
  const Tensor weights = batch.find(kRowWeights);
  if (!weights) return mean(losses);
  return mean(mul(reshape(losses, {weights.size(), -1}), reshape(weights, {-1, 1})));
}

TrainingBatches training_batches(const RowSource& source, const Config& config) {
  return [source, order = StepOrder{source, config}, most = config.step_rows](
             const Context& context, int64_t rows) {
    const int64_t room = context.ranks().count() * rows;
    const int64_t taken = most > 0 ? std::min(most, room) : room;
    return [source, context, rows, taken, own = order](int64_t position) mutable {
      return filled_batch(context, source, own.indices(position, taken),
                          context.ranks().rank() * rows, rows);
    };
  };
}

}  // namespace hs
