// Records from files that have already been found.
#pragma once

#include "halfstep/records.h"
#include "src/data/data_files.h"

namespace hs {

/// As `read_records`.
void for_each_record(const DataFiles& files, const RecordOptions& options,
                     const std::function<void(const Record&)>& take);
void read_record_file(const InputFile& file, const RecordOptions& options,
                      const std::function<void(const Record&)>& take);

/// By its name: .jsonl, .ndjson, .json, .csv or .tsv, in any letter case, compressed or not.
bool is_records_file(const std::filesystem::path& path);

}  // namespace hs
