#include "run/data/padded_rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "halfstep/ops.h"
#include "kernels/kernel.h"
#include "src/base/powers_of_two.h"
#include "src/base/require.h"

namespace hs {
namespace {

using Indices = std::vector<int64_t>;

constexpr int64_t kShortest = 16;

/// 16, 32, 48, 64, 96, 128, 192 and so on.
int64_t rung_from(int64_t length) {
  return std::max(kShortest, power_or_halfway_from(length, 2 * kShortest));
}

/// Multiples of 16 up to 256, of 32 up to 512 and so on.
int64_t fine_rung_from(int64_t length) {
  return kernels::round_up(length, std::max(kShortest, power_of_two_from(length) / 16));
}

/// RoBERTa gives no position to a padding token, even one that a text spells. That token's id is
/// the one before `first`.
std::vector<int32_t> positions_of(std::vector<int32_t> ids, int32_t first) {
  int32_t next = first;
  for (int32_t& id : ids) id = id == first - 1 ? id : next++;
  return ids;
}

void widen(Lengths& most, const Example& example) {
  most.inputs = std::max({most.inputs, std::ssize(example.ids), std::ssize(example.token_types)});
  most.targets = std::max(most.targets, std::ssize(example.targets));
  for (const Example& part : example.parts) widen(most, part);
}

bool has_same_members(const Example& a, const Example& b) {
  return a.targets.empty() == b.targets.empty() && a.label.has_value() == b.label.has_value() &&
         (a.targets.empty() || !a.label) && std::ranges::equal(a.parts, b.parts, has_same_members);
}

std::string prefix_of_part(int64_t index) { return "part" + std::to_string(index) + '.'; }

/// What `row_of` gives for each example, in rows of one length.
template <class T, class RowOf>
std::vector<T> padded(const std::vector<const Example*>& rows, int64_t columns, T padding,
                      const RowOf& row_of) {
  std::vector<T> values(rows.size() * columns, padding);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto& own = std::invoke(row_of, *rows[row]);
    require(std::ssize(own) <= columns, "Example", "it has more targets than ids");
    std::ranges::copy(own, values.begin() + (row * columns));
  }
  return values;
}

Lengths padded_lengths(const PaddedExamples& examples, RowSource::Indices step, Shapes shapes) {
  return shapes == Shapes::one ? examples.widest() : examples.lengths_for(step);
}

}  // namespace

PaddedExamples::PaddedExamples(std::vector<Example> examples, const TransformerConfig& model,
                               int64_t seq_len)
    : examples_(std::move(examples)), seq_len_(seq_len), model_(model.inputs()) {
  Indices all(size());
  std::iota(all.begin(), all.end(), 0);
  widest_ = lengths_for(all);
  for (const Example& example : examples_) {
    require(
        has_same_members(example, examples_.front()), "Example",
        "all must have as many parts, and targets or a label only if the others do, but not both");
    survey(example);
  }
}

/// Every batch has the same tensors, or it would need a graph of its own.
void PaddedExamples::survey(const Example& example) {
  tokens_ += std::ssize(example.ids) + (widest_.targets > 0 ? std::ssize(example.targets) : 0);
  has_types_ |= !example.token_types.empty();
  has_padding_ |= std::ssize(example.ids) != widest_.inputs;
  skips_positions_ |= std::ranges::count(example.ids, model_.first_position - 1) > 0;
  for (const Example& part : example.parts) survey(part);
}

Lengths PaddedExamples::lengths_for(std::span<const int64_t> indices) const {
  Lengths most;
  for (const int64_t index : indices) widen(most, examples_[index]);
  const auto limited = [&](int64_t wanted, int64_t needed) {
    return std::max(std::min(wanted, seq_len_), needed);
  };
  // The two lengths multiply the shapes, so that of the targets takes larger steps.
  const bool has_targets = most.targets > 0 && model_.kind == ModelKind::encoder_decoder;
  return {limited(pads_less_ ? fine_rung_from(most.inputs) : rung_from(most.inputs), most.inputs),
          has_targets ? limited(power_of_two_from(std::max(most.targets, kShortest)), most.targets)
                      : 0};
}

Batch PaddedExamples::batch(const Context& context, std::span<const int64_t> indices,
                            Lengths lengths) const {
  std::vector<const Example*> rows;
  for (const int64_t index : indices) rows.push_back(&examples_[index]);
  return batch_of(context, rows, lengths);
}

Batch PaddedExamples::batch_of(const Context& context, const std::vector<const Example*>& rows,
                               Lengths lengths) const {
  const int64_t count = std::ssize(rows);
  const auto matrix = [&](int64_t columns, int32_t padding, const auto& row_of) {
    return Tensor::from_ints(context, {count, columns}, padded(rows, columns, padding, row_of));
  };
  const auto column = [&](const auto& value_of) {
    const auto row_of = [&](const Example& e) {
      return std::array{static_cast<int32_t>(value_of(e))};
    };
    return reshape(matrix(1, 0, row_of), {count});
  };
  const Example& first = *rows.front();

  // Padding is told by its place, so its id does not matter.
  Batch batch{matrix(lengths.inputs, 0, &Example::ids)};
  if (has_padding_) batch.extras["lengths"] = column([](const Example& e) { return e.ids.size(); });
  if (has_types_) batch.extras["token_types"] = matrix(lengths.inputs, 0, &Example::token_types);
  if (skips_positions_) {
    batch.extras["positions"] = matrix(lengths.inputs, 0, [&](const Example& e) {
      return positions_of(e.ids, static_cast<int32_t>(model_.first_position));
    });
  }
  if (first.label) batch.targets = column([](const Example& e) { return e.label.value(); });
  if (!first.targets.empty()) {
    batch.targets = matrix(lengths.targets > 0 ? lengths.targets : lengths.inputs, kIgnoredTarget,
                           &Example::targets);
  }
  if (!first.targets.empty() && lengths.targets > 0) {
    batch.extras["decoder_inputs"] = matrix(lengths.targets, 0, [&](const Example& e) {
      std::vector ids{static_cast<int32_t>(model_.start_token)};
      ids.insert(ids.end(), e.targets.begin(), e.targets.end() - 1);
      return ids;
    });
  }
  int64_t values = 0;
  for (const Example* row : rows) values = std::max(values, std::ssize(row->values));
  if (values > 0) {
    batch.extras["values"] =
        Tensor::from_floats(context, {count, values}, padded(rows, values, 0.0F, &Example::values));
  }
  for (int64_t index = 0; index < std::ssize(first.parts); ++index) {
    std::vector<const Example*> parts = rows;
    for (const Example*& part : parts) part = &part->parts[index];
    for (const auto& [name, tensor] : batch_of(context, parts, lengths).tensors()) {
      batch.extras[prefix_of_part(index) + name] = tensor;
    }
  }
  return batch;
}

Batch pad_batch(const Context& context, std::span<const Example> examples,
                const TransformerConfig& config) {
  require(!examples.empty(), "pad_batch", "there are no examples");
  PaddedExamples rows{{examples.begin(), examples.end()}, config, config.max_seq_len};
  rows.always_give_lengths();
  Indices all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  return rows.batch(context, all, rows.widest());
}

Batch part_of(const Batch& batch, int64_t index) {
  const std::string prefix = prefix_of_part(index);
  Batch part{batch.at(prefix + "inputs"), batch.find(prefix + "targets")};
  for (const auto& [name, tensor] : batch.extras) {
    if (name.starts_with(prefix)) part.extras[name.substr(prefix.size())] = tensor;
  }
  for (const char* name : {"inputs", "targets"}) part.extras.erase(name);
  return part;
}

std::vector<Indices> PaddedExamples::in_batches(int64_t count, BatchLimit limit) const {
  std::vector<std::pair<Lengths, int64_t>> order;
  order.reserve(count);
  for (int64_t i = 0; i < count; ++i) order.emplace_back(lengths_for({&i, 1}), -i);
  std::ranges::sort(order, std::greater<>{});
  std::vector<Indices> batches;
  int64_t room = 0;
  for (const auto& [lengths, negated] : order) {
    if (room == 0) {
      const int64_t sequences = 1 + std::ssize(examples_.front().parts);
      room = limit.rows_of(sequences * (lengths.inputs + widest_.targets));
      batches.emplace_back();
    }
    batches.back().push_back(-negated);
    --room;
  }
  return batches;
}

RowSource padded_rows(const SharedExamples& examples, Shapes shapes) {
  const Example& first = (*examples)[0];
  return {examples->size(),
          [=](const Context& context, RowSource::Indices own, RowSource::Indices step) {
            return examples->batch(context, own, padded_lengths(*examples, step, shapes));
          },
          [examples](const int64_t& index) {
            const Lengths lengths = examples->lengths_for({&index, 1});
            return std::pair{lengths.inputs, lengths.targets};
          },
          first.parts.empty() && (first.label || !first.targets.empty())};
}

double first_epoch_fill(const SharedExamples& examples, const Config& config, Shapes shapes) {
  StepOrder order{padded_rows(examples, shapes), config};
  const int64_t rows = std::min(config.sequences_per_step(), examples->size());
  int64_t slots = 0;
  for (int64_t position = 0; position < examples->size(); position += rows) {
    const Lengths lengths = padded_lengths(*examples, order.indices(position, rows), shapes);
    slots += std::min(rows, examples->size() - position) * (lengths.inputs + lengths.targets);
  }
  return static_cast<double>(examples->tokens()) /
         static_cast<double>(slots * (1 + std::ssize((*examples)[0].parts)));
}

ValidationBatches validation_batches(const SharedExamples& examples, int64_t count,
                                     BatchLimit limit) {
  const auto batches =
      std::make_shared<const std::vector<Indices>>(examples->in_batches(count, limit));
  return {std::ssize(*batches), [=](const Context& context, int64_t index) {
            const Indices& indices = (*batches)[index];
            return examples->batch(context, indices, examples->lengths_for(indices));
          }};
}

}  // namespace hs
