// The examples of next-token prediction, several to a row.
#pragma once

#include "halfstep/dataset.h"
#include "halfstep/task.h"

namespace hs {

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
};

/// Rows of `seq_len` tokens, which no example may exceed. An example starts at position 0 and is a
/// document of its own, so that it gives the same loss in any company.
Dataset packed_rows(std::vector<Example> examples, const RowOptions& options);

}  // namespace hs
