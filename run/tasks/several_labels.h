// The task classify, for records that may each have any number of labels.
#pragma once

#include "halfstep/task.h"

namespace hs {

/// Whether the record's label is a list, which a table's cell holds as JSON.
bool has_list_of_labels(const Record& record);

/// Those of its list, or else its one.
std::vector<std::string> labels_in(const Record& record);

/// A 1 for each of the encoder's labels that the record has, and a 0 for each other.
std::vector<float> label_flags(const Record& record, ExampleEncoder& encoder);

Objective several_labels_objective(const TaskModel& model);

}  // namespace hs
