// Records from files that have already been found.
#pragma once

#include "halfstep/records.h"
#include "src/data/data_files.h"

namespace hs {

/// The fields that nothing read, such as "source" or "messages.name".
using IgnoredFields = std::set<std::string>;

/// As `read_records`.
IgnoredFields for_each_record(const DataFiles& files, const RecordOptions& options,
                              const std::function<void(const Record&)>& take);
IgnoredFields read_record_file(const InputFile& file, const RecordOptions& options,
                               const std::function<void(const Record&)>& take);

/// For the first 1000, which show what the files hold.
void for_first_records(const DataFiles& files, const RecordOptions& options,
                       const std::function<void(const Record&)>& take);

/// A line for the log.
std::string describe_ignored(const IgnoredFields& names);

/// By its name: .jsonl, .ndjson, .json, .csv or .tsv, in any letter case, compressed or not.
bool is_records_file(const std::filesystem::path& path);

}  // namespace hs
