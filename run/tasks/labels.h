// From the labels that records spell to the classes of a head.
#pragma once

#include <string>
#include <vector>

#include "run/tasks/examples.h"

namespace hs {

/// Without the spaces around it, and with 1 for 1.0, as a table with a gap in it writes that.
std::string label_named(std::string_view cell);

/// Those of the model's head, `own`, if it has every label that was `seen`: by name or, unless its
/// names are numbers, by index. Else those that were seen, in order, for a new head.
std::vector<std::string> choose_labels(const std::vector<SeenLabel>& seen,
                                       const std::vector<std::string>& own, const Logger& log);

/// Makes the set's targets indices of `labels`. Throws InputError for a label that is none of them.
void number_labels(ExampleSet& set, const std::vector<std::string>& labels);

/// Such as "0 is bad, 1 is good".
std::string describe_labels(const std::vector<std::string>& labels);

}  // namespace hs
