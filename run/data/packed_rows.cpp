#include "run/data/packed_rows.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "halfstep/ops.h"
#include "kernels/kernel.h"
#include "run/data/examples.h"
#include "src/base/powers_of_two.h"

namespace hs {
namespace {

/// The loss numbers a batch's tokens in fp32.
constexpr int64_t kExactInFp32 = 1 << 24;

using Rows = std::vector<std::vector<Example>>;

std::vector<Example> with_parts_apart(std::vector<Example> examples) {
  std::vector<Example> all;
  all.reserve(examples.size());
  for (Example& example : examples) {
    std::vector<Example> parts = std::exchange(example.parts, {});
    all.push_back(std::move(example));
    std::ranges::move(parts, std::back_inserter(all));
  }
  return all;
}

Rows pack_in_order(std::vector<Example> examples, int64_t seq_len, bool shares_rows) {
  Rows rows;
  int64_t room = 0;
  for (Example& example : examples) {
    if (!shares_rows || std::ssize(example.ids) > room) {
      rows.emplace_back();
      room = seq_len;
    }
    room -= std::ssize(example.ids);
    rows.back().push_back(std::move(example));
  }
  return rows;
}

Rows pack_best_fit(std::vector<Example> examples, int64_t seq_len) {
  std::vector<int64_t> order(examples.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int64_t i) { return std::pair{-std::ssize(examples[i].ids), i}; });
  Rows rows;
  std::multimap<int64_t, size_t> by_room;
  for (const int64_t index : order) {
    Example& example = examples[index];
    auto fullest = by_room.lower_bound(std::ssize(example.ids));
    if (fullest == by_room.end()) {
      fullest = by_room.emplace(seq_len, rows.size());
      rows.emplace_back();
    }
    const auto [room, row] = *fullest;
    by_room.erase(fullest);
    by_room.emplace(room - std::ssize(example.ids), row);
    rows[row].push_back(std::move(example));
  }
  return rows;
}

std::vector<int32_t> counted_places(std::span<const int32_t> targets, int64_t length,
                                    int64_t width) {
  std::vector<int32_t> places;
  for (; !targets.empty(); targets = targets.subspan(length)) {
    const size_t end = places.size() + width;
    for (int32_t place = 0; place < length; ++place) {
      if (targets[place] != kIgnoredTarget) places.push_back(place);
    }
    places.resize(
        end, static_cast<int32_t>(std::ranges::find(targets, kIgnoredTarget) - targets.begin()));
  }
  return places;
}

/// Unless `counted` is 0, no row has more targets that count.
Batch packed_batch(const Context& context, const Rows& rows, std::span<const int64_t> indices,
                   const RowOptions& options, int64_t counted) {
  // Padding is told by its place and not by its id, which may well be the end token's.
  const int64_t size = std::ssize(indices) * options.seq_len;
  std::vector<int32_t> inputs(size);
  std::vector<int32_t> targets(size, kIgnoredTarget);
  std::vector<int32_t> positions(size);
  std::vector<int32_t> documents(size);
  for (int64_t row = 0; row < std::ssize(indices); ++row) {
    int64_t at = row * options.seq_len;
    int32_t document = 0;
    for (const Example& example : rows[indices[row]]) {
      std::ranges::copy(example.ids, inputs.begin() + at);
      std::ranges::copy(example.targets, targets.begin() + at);
      for (int32_t position = 0; position < std::ssize(example.ids); ++position, ++at) {
        positions[at] = position;
        documents[at] = document;
      }
      ++document;
    }
    std::fill(documents.begin() + at, documents.begin() + ((row + 1) * options.seq_len), document);
  }
  const auto tensor = [&](const std::vector<int32_t>& values) {
    return Tensor::from_ints(context, {std::ssize(indices), options.seq_len}, values);
  };
  Batch batch{tensor(inputs), tensor(targets)};
  if (options.packing != RowPacking::none || !options.causal) {
    batch.extras = {{"positions", tensor(positions)}, {"documents", tensor(documents)}};
  }
  if (counted > 0) {
    batch.extras[kCountedPlaces] = Tensor::from_ints(
        context, {std::ssize(indices), counted}, counted_places(targets, options.seq_len, counted));
  }
  return batch;
}

}  // namespace

PackedRows::PackedRows(std::vector<Example> examples, const RowOptions& options)
    : options_(options) {
  examples = with_parts_apart(std::move(examples));
  const int64_t room = options_.capacity = std::min(options.capacity, options.seq_len);
  rows_ = std::make_shared<const Rows>(
      options.packing == RowPacking::best_fit
          ? pack_best_fit(std::move(examples), room)
          : pack_in_order(std::move(examples), room, options.packing != RowPacking::none));
}

int64_t PackedRows::length_for(RowSource::Indices indices) const {
  int64_t longest = 0;
  for (const int64_t index : indices)
    longest = std::max(longest, std::ssize((*rows_)[index].front().ids));
  if (longest <= options_.capacity) return options_.capacity;
  return std::min(power_of_two_from(longest), options_.seq_len);
}

int64_t PackedRows::usual_counted() const {
  constexpr int64_t kMultiple = 64;
  if (rows_->empty()) return 0;
  std::vector<int64_t> counted;
  std::ranges::transform(*rows_, std::back_inserter(counted), count_targets);
  const auto usual = counted.end() - 1 - std::ssize(counted) / 50;
  std::ranges::nth_element(counted, usual);
  const int64_t width = kernels::round_up(*usual, kMultiple);
  return 4 * width <= 3 * options_.capacity ? width : 0;
}

RowSource PackedRows::source(Shapes shapes) const {
  const int64_t counted = shapes == Shapes::few ? usual_counted() : 0;
  const auto batch = [*this, shapes, counted](const Context& context, RowSource::Indices own,
                                              RowSource::Indices step) {
    RowOptions sized = options_;
    if (shapes == Shapes::few) sized.seq_len = length_for(step);
    // Other steps run the whole head, so this adds only one shape of batch.
    const auto is_usual = [&](int64_t index) { return count_targets((*rows_)[index]) <= counted; };
    const bool lists_places = sized.seq_len == options_.capacity &&
                              std::ssize(step) * sized.seq_len <= kExactInFp32 &&
                              std::ranges::all_of(step, is_usual);
    return packed_batch(context, *rows_, own, sized, lists_places ? counted : 0);
  };
  return {.size = size(), .batch = batch, .has_blank_rows = true};
}

int64_t PackedRows::padded_tokens() const {
  int64_t tokens = 0;
  for (int64_t index = 0; index < size(); ++index) tokens += length_for({&index, 1});
  return tokens;
}

ValidationBatches PackedRows::to_score(int64_t count, BatchLimit limit) const {
  count = std::min(count, size());
  if (count == 0) return {};
  const int64_t batches = kernels::ceil_div(count, limit.rows_of(options_.seq_len));
  const int64_t rows = kernels::ceil_div(count, batches);
  return {batches, [all = source(), count, rows](const Context& context, int64_t index) {
            std::vector<int64_t> indices(std::min(rows, count - (index * rows)));
            std::iota(indices.begin(), indices.end(), index * rows);
            return filled_batch(context, all, indices, 0, rows);
          }};
}

int64_t best_row_length(std::span<const Example> examples, int64_t least, int64_t most) {
  constexpr size_t kSample = 2048;
  std::vector<Example> sample;
  for (size_t i = 0; i < examples.size(); i += 1 + (examples.size() / kSample))
    sample.push_back(examples[i]);
  const auto padded_tokens = [&](int64_t length) {
    return static_cast<double>(PackedRows{sample, {length}}.padded_tokens());
  };
  int64_t best = least;
  double fewest = padded_tokens(least);
  for (int64_t length = power_of_two_from(least + 1); length <= most; length *= 2) {
    if (const double tokens = padded_tokens(length); tokens < 0.97 * fewest) {
      best = length;
      fewest = tokens;
    }
  }
  return best;
}

}  // namespace hs
