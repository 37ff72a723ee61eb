// Encoded records, and the rows of a batch that they are laid out in.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "halfstep/dataset.h"

namespace hs {

/// The tokens of many records, end to end.
class RecordTokens {
 public:
  /// `counted` says of each id whether the loss counts it, and may go on past their end.
  void add(std::span<const int32_t> ids, const std::vector<bool>& counted);
  /// Takes out the records from `first` on.
  RecordTokens split_off(int64_t first);

  int64_t records() const { return std::ssize(starts_) - 1; }
  int64_t tokens() const { return std::ssize(ids_); }
  int64_t counted_tokens() const;
  int64_t length(int64_t record) const { return starts_[record + 1] - starts_[record]; }
  int32_t id(int64_t record, int64_t position) const { return ids_[starts_[record] + position]; }
  bool counts(int64_t record, int64_t position) const {
    return counted_[starts_[record] + position];
  }

 private:
  std::vector<int32_t> ids_;
  std::vector<bool> counted_;
  std::vector<int64_t> starts_{0};
};

enum class RowPacking : uint8_t {
  /// One record a row.
  none,
  /// A row ends where the next record does not fit.
  in_order,
  /// The longest records first, each into the fullest row that has room for it.
  best_fit
};

struct RowOptions {
  int64_t seq_len = 1;
  RowPacking packing = RowPacking::best_fit;
  /// A causal model cannot see the padding after a row's only record, so it needs no mask for it.
  bool causal = true;
};

/// Each example is a row of `seq_len` tokens, which no record may exceed. A record starts at
/// position 0 and is a document of its own, so that it gives the same loss in any company.
Dataset rows_of(std::shared_ptr<const RecordTokens> records, const RowOptions& options);

}  // namespace hs
