#include "run/data/packed_rows.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "halfstep/ops.h"

namespace hs {
namespace {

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

Batch packed_batch(const Context& context, const Rows& rows, std::span<const int64_t> indices,
                   const RowOptions& options) {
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
  return batch;
}

}  // namespace

Dataset packed_rows(std::vector<Example> examples, const RowOptions& options) {
  examples = with_parts_apart(std::move(examples));
  const auto rows = std::make_shared<const Rows>(
      options.packing == RowPacking::best_fit ? pack_best_fit(std::move(examples), options.seq_len)
                                              : pack_in_order(std::move(examples), options.seq_len,
                                                              options.packing != RowPacking::none));
  return {std::ssize(*rows),
          [rows, options](const Context& context, std::span<const int64_t> indices) {
            return packed_batch(context, *rows, indices, options);
          }};
}

}  // namespace hs
