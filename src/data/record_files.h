// Records from files that have already been found.
#pragma once

#include "halfstep/records.h"
#include "src/base/files.h"

namespace hs {

/// As `read_records`.
void read_record_file(const InputFile& file, const RecordOptions& options,
                      const std::function<void(const Record&)>& take);

/// By its name: .jsonl, .ndjson, .json, .csv or .tsv, in any letter case, compressed or not.
bool is_records_file(const std::filesystem::path& path);

}  // namespace hs
