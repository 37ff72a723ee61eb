#pragma once

#include "src/data/data_files.h"

namespace hs {

/// As `find_data_files`, for records that are read only once. A pipe is then read as it comes,
/// unless it is compressed or a TSV, whose quotes can be told only from the whole.
DataFiles find_records_to_stream(const std::filesystem::path& path, const Logger& log);

}  // namespace hs
