// The records of some files as tokens, with an account of what did not fit.
#pragma once

#include <optional>
#include <string>

#include "halfstep/tokenizer.h"
#include "run/config/config.h"
#include "run/tasks/record_rows.h"
#include "src/data/data_files.h"

namespace hs {

/// What `format` comes to for these files. It warns of records that would be read as text.
DataFormat format_of(const DataFiles& files, std::optional<DataFormat> format, const Logger& log);

struct RecordSetOptions {
  RecordFields fields;
  TrainOn train_on = TrainOn::answers;
  /// A longer record is cut to this many tokens.
  int64_t seq_len = 1;
  int64_t vocab_size = INT32_MAX;
  /// For advice: the key or flag that sets `seq_len`.
  std::string seq_len_name;
  std::optional<std::time_t> date;
};

struct RecordSet {
  /// Such as "40 read, 2 cut, 1 dropped; 31% of their 2000 tokens count".
  std::string account() const;

  RecordTokens tokens;  // of those that were not dropped
  int64_t read = 0;
  int64_t cut = 0;
  bool has_chats = false;
};

/// A record with no token to count is dropped. It warns of those, of those that were cut, and of
/// special tokens in their text. Throws InputError if none is left.
RecordSet read_record_set(const DataFiles& files, const Tokenizer& tokenizer,
                          const RecordSetOptions& options, const Logger& log);

/// Their text, without the middle of a long one.
std::string show_tokens(std::span<const int32_t> ids, const Tokenizer& tokenizer);

/// One line of the record's text, with what is counted between « and ».
std::string show_record(const RecordTokens& records, int64_t record, const Tokenizer& tokenizer);

}  // namespace hs
