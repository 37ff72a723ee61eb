#pragma once

#include <string>

#include "src/base/require.h"

namespace hs {

/// The records that one thing happened to.
struct RecordTally {
  void add(const std::string& place) {
    if (count++ == 0) first = place;
  }

  /// The subject of a sentence.
  std::string describe() const {
    return count == 1 ? "1 record, at " + first + ','
                      : concatenate(count, " records, the first at ", first, ',');
  }

  int64_t count = 0;
  std::string first;
};

}  // namespace hs
