// Training examples from JSONL, JSON, CSV and TSV files. docs/records.md describes the formats.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "src/base/files.h"
#include "src/data/record_options.h"
#include "src/tokenizer/chat_template.h"

namespace hs {

/// Only the members of its kind are filled.
struct Record {
  enum class Kind : uint8_t { text, completion, messages };

  Kind kind = Kind::text;
  std::string text{};
  std::string prompt{};
  std::string completion{};
  /// At least one. Each role is system, user, assistant or tool.
  std::vector<Message> messages{};
  /// Where it starts in its file, from 1.
  int64_t line = 0;
  /// These go with a text that is to be classified. An empty pair is none.
  std::string text_pair{};
  std::string label{};

  bool operator==(const Record&) const = default;
};

/// What records are read for, which decides their formats.
enum class RecordUse : uint8_t {
  language_model,
  classify,
  seq2seq,
  // The same two without their answers, to predict those.
  texts,
  prompts
};

/// By its name: .jsonl, .ndjson, .json, .csv or .tsv, in any letter case, compressed or not.
bool is_records_file(const std::filesystem::path& path);

/// Calls `take` for each record in order, and holds only one at a time. Throws InputError with the
/// file and the line of a bad one.
void read_records(const InputFile& file, const RecordFields& fields,
                  const std::function<void(const Record&)>& take,
                  RecordUse use = RecordUse::language_model);

}  // namespace hs
