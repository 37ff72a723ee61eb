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

/// Work on records in two stages, so that the first can be done for many at once.
struct RecordStages {
  /// Any thread may call it. What it returns is then called on the reader's, in the records' order.
  std::function<std::function<void()>(const Record&)> prepare;
  /// If false, the reader's thread calls `prepare` too, for one record at a time.
  bool in_parallel = true;
  /// Called after each group of records. With `is_idle`, a pipe has no more for now.
  std::function<void(bool is_idle)> end_group{};
};

IgnoredFields for_each_record(const DataFiles& files, const RecordOptions& options,
                              const RecordStages& stages);

/// For the first 1000, which show what the files hold.
void for_first_records(const DataFiles& files, const RecordOptions& options,
                       const std::function<void(const Record&)>& take);

/// A line for the log.
std::string describe_ignored(const IgnoredFields& names);

/// By its name: .jsonl, .ndjson, .json, .csv or .tsv, in any letter case, compressed or not.
bool is_records_file(const std::filesystem::path& path);

}  // namespace hs
