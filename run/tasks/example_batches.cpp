#include "run/tasks/example_batches.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "halfstep/ops.h"
#include "src/base/host_random.h"

namespace hs {
namespace {

using Indices = std::vector<int64_t>;

constexpr int64_t kShortest = 16;
/// Examples are sorted by length among this many steps' worth, so their order stays mostly random.
constexpr int64_t kGroupedSteps = 64;

int64_t power_of_two_from(size_t length) {
  return std::max(kShortest, static_cast<int64_t>(std::bit_ceil(length)));
}

/// 16, 32, 48, 64, 96, 128, 192 and so on.
int64_t rung_from(size_t length) {
  const int64_t power = power_of_two_from(length);
  const int64_t between = power / 4 * 3;
  return between % kShortest == 0 && std::cmp_less_equal(length, between) ? between : power;
}

/// RoBERTa gives no position to a padding token, even one that a text spells. That token's id is
/// the one before `first`.
std::vector<int32_t> positions_of(std::vector<int32_t> ids, int32_t first) {
  int32_t next = first;
  for (int32_t& id : ids) id = id == first - 1 ? id : next++;
  return ids;
}

/// Which examples each step takes, over all ranks, and how they are padded.
class StepPlanner {
 public:
  StepPlanner(SharedExamples examples, const Config& config, Shapes shapes)
      : examples_(std::move(examples)),
        shuffle_(config.data.shuffle),
        seed_(static_cast<uint64_t>(config.seed)),
        shapes_(shapes) {}

  const PaddedExamples& examples() const { return *examples_; }

  /// A step may span two epochs.
  Indices indices(int64_t position, int64_t rows) {
    const int64_t size = examples_->size();
    Indices step;
    for (int64_t at = position; at < position + rows; ++at) {
      const int64_t epoch = at / size;
      if (shuffle_ && std::exchange(epoch_, epoch) != epoch) {
        order_epoch((((position - (epoch * size)) % rows) + rows) % rows, rows);
      }
      step.push_back(shuffle_ ? order_[at % size] : at % size);
    }
    return step;
  }

  Lengths lengths(const Indices& step) const {
    return shapes_ == Shapes::one ? examples_->widest() : examples_->lengths_for(step);
  }

 private:
  /// The first step that lies wholly in the epoch starts at `first`.
  void order_epoch(int64_t first, int64_t rows) {
    HostRandom random{seed_, RandomUse::data_order, static_cast<uint64_t>(epoch_)};
    order_ = random.permutation(examples_->size());
    while (first + rows < std::ssize(order_)) {
      const int64_t steps = std::min(kGroupedSteps, (std::ssize(order_) - first) / rows);
      group(std::span{order_}.subspan(first, steps * rows), rows, random);
      first += steps * rows;
    }
  }

  void group(std::span<int64_t> window, int64_t rows, HostRandom& random) const {
    std::vector<std::tuple<Lengths, size_t, int64_t>> sorted;
    for (const int64_t& index : window) {
      sorted.emplace_back(examples_->lengths_for({&index, 1}), sorted.size(), index);
    }
    std::ranges::sort(sorted);
    auto next = window.begin();
    for (const int64_t step : random.permutation(std::ssize(window) / rows)) {
      for (int64_t row = 0; row < rows; ++row) *next++ = std::get<2>(sorted[(step * rows) + row]);
    }
  }

  SharedExamples examples_;
  bool shuffle_;
  uint64_t seed_;
  Shapes shapes_;
  int64_t epoch_ = -1;
  Indices order_;
};

class ExampleStream final : public BatchStream {
 public:
  ExampleStream(Context context, StepPlanner planner, int64_t rows)
      : context_(std::move(context)), planner_(std::move(planner)), rows_(rows) {}

  Batch next() override {
    const Ranks& ranks = context_.ranks();
    const Indices step = planner_.indices(position_, ranks.count() * rows_);
    position_ += std::ssize(step);
    return planner_.examples().batch(context_, std::span{step}.subspan(ranks.rank() * rows_, rows_),
                                     planner_.lengths(step));
  }
  int64_t position() const override { return position_; }
  void seek(int64_t position) override { position_ = position; }

 private:
  Context context_;
  StepPlanner planner_;
  int64_t rows_;
  int64_t position_ = 0;
};

}  // namespace

PaddedExamples::PaddedExamples(std::vector<Example> examples, const TransformerConfig& model,
                               int64_t seq_len)
    : examples_(std::move(examples)),
      seq_len_(seq_len),
      has_decoder_(model.inputs().kind == ModelKind::encoder_decoder),
      start_token_(static_cast<int32_t>(model.inputs().start_token)),
      first_position_(static_cast<int32_t>(model.inputs().first_position)) {
  Indices all(size());
  std::iota(all.begin(), all.end(), 0);
  widest_ = lengths_for(all);
  for (const auto& [ids, types, targets] : examples_) {
    tokens_ += std::ssize(ids) + (has_decoder_ ? std::ssize(targets) : 0);
    has_types_ |= !types.empty();
    has_padding_ |= std::ssize(ids) != widest_.inputs;
    skips_positions_ |= std::ranges::count(ids, first_position_ - 1) > 0;
  }
}

Lengths PaddedExamples::lengths_for(std::span<const int64_t> indices) const {
  size_t inputs = 0;
  size_t targets = 0;
  for (const int64_t index : indices) {
    inputs = std::max(inputs, examples_[index].ids.size());
    if (has_decoder_) targets = std::max(targets, examples_[index].targets.size());
  }
  // The two lengths multiply the shapes, so that of the targets takes larger steps.
  return {std::min(seq_len_, rung_from(inputs)),
          targets > 0 ? std::min(seq_len_, power_of_two_from(targets)) : 0};
}

Batch PaddedExamples::batch(const Context& context, std::span<const int64_t> indices,
                            Lengths lengths) const {
  const int64_t rows = std::ssize(indices);
  const auto matrix = [&](int64_t columns, int32_t padding, const auto& row_of) {
    std::vector<int32_t> values(rows * columns, padding);
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::copy(std::invoke(row_of, examples_[indices[row]]),
                        values.begin() + (row * columns));
    }
    return Tensor::from_ints(context, {rows, columns}, values);
  };
  const auto column = [&](const auto& row_of) { return reshape(matrix(1, 0, row_of), {rows}); };
  const auto length = [](const Example& e) {
    return std::array{static_cast<int32_t>(e.ids.size())};
  };
  const auto shifted = [&](const Example& e) {
    std::vector ids{start_token_};
    ids.insert(ids.end(), e.targets.begin(), e.targets.end() - 1);
    return ids;
  };

  // Padding is told by its place, so its id does not matter.
  Batch batch{matrix(lengths.inputs, 0, &Example::ids)};
  if (has_padding_) batch.extras["lengths"] = column(length);
  if (has_types_) batch.extras["token_types"] = matrix(lengths.inputs, 0, &Example::token_types);
  if (skips_positions_) {
    batch.extras["positions"] = matrix(
        lengths.inputs, 0, [&](const Example& e) { return positions_of(e.ids, first_position_); });
  }
  if (lengths.targets > 0) {
    batch.targets = matrix(lengths.targets, kIgnoredTarget, &Example::targets);
    batch.extras["decoder_inputs"] = matrix(lengths.targets, 0, shifted);
  } else if (!examples_[indices.front()].targets.empty()) {
    batch.targets = column(&Example::targets);
  }
  return batch;
}

Indices PaddedExamples::by_length(int64_t first, int64_t end) const {
  Indices order(end - first);
  std::iota(order.begin(), order.end(), first);
  std::ranges::sort(order, {},
                    [&](const int64_t& i) { return std::pair{lengths_for({&i, 1}), i}; });
  return order;
}

TrainingBatches training_batches(const SharedExamples& examples, const Config& config,
                                 Shapes shapes) {
  return [planner = StepPlanner{examples, config, shapes}](const Context& context, int64_t rows) {
    return std::make_unique<ExampleStream>(context, planner, rows);
  };
}

double first_epoch_fill(const SharedExamples& examples, const Config& config, Shapes shapes) {
  StepPlanner planner{examples, config, shapes};
  const int64_t rows = std::min(config.sequences_per_step(), examples->size());
  int64_t padded = 0;
  for (int64_t position = 0; position < examples->size(); position += rows) {
    const Lengths lengths = planner.lengths(planner.indices(position, rows));
    padded += std::min(rows, examples->size() - position) * (lengths.inputs + lengths.targets);
  }
  return static_cast<double>(examples->tokens()) / static_cast<double>(padded);
}

ValidationBatches validation_batches(const SharedExamples& examples, int64_t count, int64_t rows) {
  const auto order = std::make_shared<const Indices>(examples->by_length(0, count));
  return {(count + rows - 1) / rows, [=](const Context& context, int64_t index) {
            const auto indices =
                std::span{*order}.subspan(index * rows, std::min(rows, count - (index * rows)));
            return examples->batch(context, indices, examples->lengths_for(indices));
          }};
}

}  // namespace hs
