// From the labels that records spell to the classes of a head.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/log.h"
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

/// Without the spaces around it, and with 1 for 1.0, as a table with a gap in it writes that.
std::string label_named(std::string_view cell);

/// Nothing unless the whole name is a number.
std::optional<double> number_in(const std::string& name);

bool is_whole_number(const std::string& name);

/// Whether data sets use it for a record that has no label, as SNLI does -1 and "-".
bool may_mean_no_label(const std::string& name);

/// The labels as some records spell them.
class SeenLabels {
 public:
  /// Throws InputError for an empty one, and past the limits.
  void add(std::string_view cell, const std::string& place);

  /// Those of the model's head, `own`, if it has every one that was seen. Else those that were
  /// seen, in order, for a new head. Marks of no label are left out.
  std::vector<std::string> choose(const std::vector<std::string>& own, const Logger& log) const;

 private:
  std::map<std::string, RecordTally> records_;
};

/// Finds a label among a head's: by name or, unless its names are numbers, by index.
class LabelFinder {
 public:
  explicit LabelFinder(const std::vector<std::string>& labels);

  std::optional<int32_t> operator()(const std::string& name) const;

 private:
  std::map<std::string, int32_t> exact_;
  std::multimap<std::string, int32_t> alike_;
  int64_t indexed_;
};

/// Shortened, on one line and in quotes.
std::string shown_label(const std::string& name);

/// Such as "0 is bad, 1 is good".
std::string describe_labels(const std::vector<std::string>& labels);

}  // namespace hs
