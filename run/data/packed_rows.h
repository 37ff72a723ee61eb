// The examples of next-token prediction, several to a row.
#pragma once

#include "run/data/step_rows.h"

namespace hs {

/// An extra that steps have if few of their tokens count: int32 [rows, places]. It lists the place
/// of each target that is not ignored, and is filled up with the place of one that is.
inline constexpr const char* kCountedPlaces = "counted_places";

enum class RowPacking : uint8_t {
  /// One example a row.
  none,
  /// A row ends where the next example does not fit.
  in_order,
  /// The longest examples first, each into the fullest row that has room for it.
  best_fit
};

struct RowOptions {
  int64_t seq_len = 1;
  RowPacking packing = RowPacking::best_fit;
  /// A causal model cannot see the padding after a row's only example, so it needs no mask for it.
  bool causal = true;
  /// A row takes further examples only up to this many tokens, if that is under `seq_len`.
  int64_t capacity = INT64_MAX;
};

/// Rows of up to `seq_len` tokens, which no example may exceed. An example starts at position 0 and
/// is a document of its own, so that it gives the same loss in any company.
class PackedRows {
 public:
  PackedRows(std::vector<Example> examples, const RowOptions& options);

  int64_t size() const { return std::ssize(*rows_); }
  RowSource source(Shapes shapes = Shapes::one) const;
  /// The tokens of all rows with their padding, if each is padded by itself.
  int64_t padded_tokens() const;
  /// The first `count` rows, in batches of one shape.
  ValidationBatches to_score(int64_t count, BatchLimit limit) const;

 private:
  int64_t length_for(RowSource::Indices indices) const;
  /// The width of `kCountedPlaces`: enough for nearly every row, or 0 if that would save little.
  int64_t usual_counted() const;

  RowOptions options_;
  std::shared_ptr<const std::vector<std::vector<Example>>> rows_;
};

/// The shortest length from `least` to `most` at which the examples fill their rows about as well
/// as at any.
int64_t best_row_length(std::span<const Example> examples, int64_t least, int64_t most);

}  // namespace hs
