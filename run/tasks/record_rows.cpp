#include "run/tasks/record_rows.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "halfstep/ops.h"

namespace hs {
namespace {

/// The records of each row.
using Rows = std::vector<std::vector<int64_t>>;

Rows pack_in_order(const RecordTokens& records, int64_t seq_len, bool shares_rows) {
  Rows rows;
  int64_t room = 0;
  for (int64_t record = 0; record < records.records(); ++record) {
    if (!shares_rows || records.length(record) > room) {
      rows.emplace_back();
      room = seq_len;
    }
    rows.back().push_back(record);
    room -= records.length(record);
  }
  return rows;
}

Rows pack_best_fit(const RecordTokens& records, int64_t seq_len) {
  std::vector<int64_t> order(records.records());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair{-records.length(i), i}; });
  Rows rows;
  std::multimap<int64_t, size_t> by_room;
  for (const int64_t record : order) {
    auto fullest = by_room.lower_bound(records.length(record));
    if (fullest == by_room.end()) {
      fullest = by_room.emplace(seq_len, rows.size());
      rows.emplace_back();
    }
    const auto [room, row] = *fullest;
    by_room.erase(fullest);
    by_room.emplace(room - records.length(record), row);
    rows[row].push_back(record);
  }
  return rows;
}

class BatchWriter {
 public:
  explicit BatchWriter(int64_t seq_len) : seq_len_(seq_len) {}

  void add_row(const RecordTokens& records, const std::vector<int64_t>& row) {
    const int64_t end = std::ssize(inputs_) + seq_len_;
    int32_t document = 0;
    for (const int64_t record : row) {
      const int64_t length = records.length(record);
      for (int64_t i = 0; i < length; ++i) {
        const bool predicts = i + 1 < length && records.counts(record, i + 1);
        add(records.id(record, i), predicts ? records.id(record, i + 1) : kIgnoredTarget, i,
            document);
      }
      ++document;
    }
    // Padding is told by its place and not by its id, which may well be the end token's.
    while (std::ssize(inputs_) < end) add(0, kIgnoredTarget, 0, document);
  }

  Batch batch(const Context& context, bool masked) const {
    const auto tensor = [&](const std::vector<int32_t>& values) {
      return Tensor::from_ints(context, {std::ssize(values) / seq_len_, seq_len_}, values);
    };
    Batch result{tensor(inputs_), tensor(targets_)};
    if (masked)
      result.extras = {{"positions", tensor(positions_)}, {"documents", tensor(documents_)}};
    return result;
  }

 private:
  void add(int32_t input, int32_t target, int64_t position, int32_t document) {
    inputs_.push_back(input);
    targets_.push_back(target);
    positions_.push_back(static_cast<int32_t>(position));
    documents_.push_back(document);
  }

  int64_t seq_len_;
  std::vector<int32_t> inputs_;
  std::vector<int32_t> targets_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> documents_;
};

}  // namespace

void RecordTokens::add(std::span<const int32_t> ids, const std::vector<bool>& counted) {
  ids_.insert(ids_.end(), ids.begin(), ids.end());
  counted_.insert(counted_.end(), counted.begin(), counted.begin() + std::ssize(ids));
  starts_.push_back(tokens());
}

RecordTokens RecordTokens::split_off(int64_t first) {
  const int64_t kept = starts_[first];
  RecordTokens tail;
  tail.ids_.assign(ids_.begin() + kept, ids_.end());
  tail.counted_.assign(counted_.begin() + kept, counted_.end());
  for (int64_t i = first + 1; i <= records(); ++i) tail.starts_.push_back(starts_[i] - kept);
  ids_.resize(kept);
  counted_.resize(kept);
  starts_.resize(first + 1);
  return tail;
}

int64_t RecordTokens::counted_tokens() const {
  return std::count(counted_.begin(), counted_.end(), true);
}

Dataset rows_of(std::shared_ptr<const RecordTokens> records, const RowOptions& options) {
  const auto rows = std::make_shared<const Rows>(
      options.packing == RowPacking::best_fit
          ? pack_best_fit(*records, options.seq_len)
          : pack_in_order(*records, options.seq_len, options.packing != RowPacking::none));
  return {std::ssize(*rows), [records = std::move(records), rows, options](
                                 const Context& context, std::span<const int64_t> indices) {
            BatchWriter writer{options.seq_len};
            for (const int64_t index : indices) writer.add_row(*records, (*rows)[index]);
            return writer.batch(context, options.packing != RowPacking::none || !options.causal);
          }};
}

}  // namespace hs
