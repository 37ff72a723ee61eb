// How a validation's figures are worded.
#pragma once

#include "halfstep/run.h"

namespace hs {

/// The loss and then the metrics, as in "0.6931, accuracy 0.5000".
std::string figures_of(const Validation& validation);

/// For each label that has a figure, a text such as `"spam": precision 0.9000, recall 0.7500`.
std::vector<std::string> figures_by_label(const LabelMetrics& metrics,
                                          const std::vector<std::string>& labels);

/// Warns of the labels that some records have, but that none was given.
void warn_of_unpredicted_labels(const LabelMetrics& metrics, const std::vector<std::string>& labels,
                                const Logger& log);

}  // namespace hs
