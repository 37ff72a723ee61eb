// Rows of named values from JSON, JSONL, CSV and TSV files, whatever the values are for.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "src/base/files.h"

namespace hs {

/// A value of JSON, or a cell of a table.
struct Field {
  enum class Kind : uint8_t { null, text, list, object };

  Kind kind = Kind::null;
  std::string name{};
  /// Also a number, `true` or `false`, as the file spells it.
  std::string text{};
  std::vector<Field> items{};
  /// Whether JSON has the text without quotes.
  bool is_literal = false;

  bool is_empty() const { return text.empty() && items.empty(); }
};

std::string to_json_text(const Field& value);

/// Names match whatever their letter case and the spaces and quotes around them.
bool is_same_name(std::string_view a, std::string_view b);

struct Row {
  /// An object.
  Field values;
  /// Where it starts.
  int64_t line = 0;
  bool is_of_table = false;
};

struct RowConsumer {
  /// Whether a table's row with these cells is its header, and not a title above it.
  std::function<bool(const std::vector<std::string>& cells)> is_header;
  std::function<void(Row row)> take;
  /// The names for a table that has no header.
  std::vector<std::string> columns{};
  /// Whether a table's row of empty cells is a row, if a filled one follows, and a short one is
  /// filled up with nulls.
  bool takes_empty_values = false;
  /// Called while a pipe has nothing new.
  std::function<void()> idle{};
};

/// Makes rows of a text that comes in pieces. Throws InputError with the file and the line.
class RowParser {
 public:
  virtual ~RowParser() = default;
  virtual void add(std::string_view piece) = 0;
  virtual void finish() = 0;
};

/// Objects that follow one another, in an array or not, on one line each or not.
std::unique_ptr<RowParser> json_rows(std::string file, const RowConsumer& consumer);

/// A table, whose header shows whether its delimiter is the usual one or another. It may read
/// `file` ahead.
std::unique_ptr<RowParser> csv_rows(const InputFile& file, char usual_delimiter,
                                    const RowConsumer& consumer);

/// The JSON `text`, which starts in `line`. `subject` is what a refusal calls it.
Field parse_json_field(std::string_view text, const std::string& file, int64_t line,
                       std::string_view subject);

/// A file of another extension, such as a pipe, is JSON if it starts as JSON does, and else a
/// table.
void read_rows(const InputFile& file, const RowConsumer& consumer);

}  // namespace hs
