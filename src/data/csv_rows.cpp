#include <algorithm>
#include <optional>
#include <span>
#include <sstream>
#include <utility>

#include "src/base/limits.h"
#include "src/base/text.h"
#include "src/data/cell_splitter.h"
#include "src/data/rows.h"
#include "src/formats/text_file.h"

namespace hs {
namespace {

/// The header is looked for in the first rows, and in no more than one chunk.
constexpr size_t kChunkBytes = 256 << 10;
constexpr size_t kTitleRows = 32;
/// No UTF-8 text has this byte.
constexpr char kNoDelimiter = '\xFF';
/// Of Markdown, around a table that was copied from a chat.
constexpr std::string_view kFence = "```";

/// A row that may be the header, as one delimiter cuts it.
struct Candidate {
  bool is_wide() const { return row.filled() > 1; }

  CellRow row;
  char delimiter;
};

/// In the order of their lines, and within a line in the order of the delimiters.
std::vector<Candidate> first_rows(std::string_view start, char usual_delimiter) {
  std::string delimiters = {usual_delimiter, ',', ';', '\t', '|'};
  // Excel reads a first line such as `sep=;`. Here it is then passed over like a title.
  if (start.starts_with("sep=") && start.find('\n') == 5) delimiters.front() = start[4];
  std::vector<Candidate> candidates;
  for (const char delimiter : delimiters) {
    CellSplitter splitter{{delimiter}};
    if (splitter.add(start)) splitter.finish();
    std::vector<CellRow> rows = splitter.take_rows();
    std::erase_if(rows, [](const CellRow& row) { return row.filled() == 0; });
    rows.resize(std::min(rows.size(), kTitleRows + 1));
    for (CellRow& row : rows) candidates.push_back({std::move(row), delimiter});
  }
  std::ranges::sort(candidates, {}, [&](const Candidate& c) {
    return std::pair{c.row.line, delimiters.find(c.delimiter)};
  });
  return candidates;
}

Dialect dialect_of(const Candidate& header) {
  const std::vector<std::string>& names = header.row.cells;
  // A spreadsheet with one column does not quote what its own locale does not take for a delimiter.
  if (names.size() == 1) return {kNoDelimiter};
  const auto is_padded = [](const std::string& name) { return name.starts_with(' '); };
  return {header.delimiter, std::all_of(names.begin() + 1, names.end(), is_padded)};
}

/// Whether a row that was read with quoting is really one or more whole lines of `width` cells.
bool is_made_of_rows(const CellRow& row, size_t width) {
  std::istringstream lines{listed(row.cells, "\t")};
  for (std::string line; std::getline(lines, line);) {
    const bool is_row =
        std::cmp_equal(std::ranges::count(line, '\t') + 1, width) && line[0] != '\t';
    if (!is_row && !is_blank(line)) return false;
  }
  return width > 1;
}

/// A spreadsheet quotes a TSV's cells, but data sets such as GLUE's do not, and their texts may
/// start with a quote. Read with quoting, such a file breaks its rules or has cells that swallow
/// whole rows. One cell with a true line break or tab in it shows a spreadsheet.
bool has_quoting(const InputFile& file, Dialect dialect, size_t width) {
  struct Decided {};
  bool has_bare_quotes = false;
  CellSplitter splitter{dialect};
  const auto survey = [&](bool is_well_quoted) {
    for (const CellRow& row : splitter.take_rows()) {
      const auto has_break = [](const std::string& cell) {
        return cell.find_first_of("\t\n") != std::string::npos;
      };
      if (std::ranges::none_of(row.cells, has_break)) continue;
      has_bare_quotes = is_made_of_rows(row, width);
      if (!has_bare_quotes) throw Decided{};
    }
    if (is_well_quoted && splitter.open_row_bytes() <= limits::kRecordBytes &&
        std::ssize(splitter.open_row().cells) <= limits::kColumns)
      return;
    has_bare_quotes = true;
    throw Decided{};
  };
  try {
    stream_text(file, [&](std::string_view piece) { survey(splitter.add(piece)); });
    survey(splitter.finish());
  } catch (const Decided&) {
    return !has_bare_quotes;
  }
  return !has_bare_quotes;
}

class CsvRows final : public RowParser {
 public:
  CsvRows(const InputFile& file, char usual_delimiter, const RowConsumer& consumer)
      : file_(file), usual_delimiter_(usual_delimiter), consumer_(consumer) {}

  void add(std::string_view piece) override {
    while (!piece.empty()) {
      const std::string_view part = piece.substr(0, kChunkBytes - chunk_.size());
      chunk_ += part;
      piece.remove_prefix(part.size());
      if (chunk_.size() == kChunkBytes) split_chunk();
    }
  }

  void finish() override {
    CellSplitter& splitter = split_chunk();
    if (!splitter.finish()) reject(splitter.open_row(), "a quote opens here and never closes");
    for (CellRow& row : splitter.take_rows()) emit(row);
  }

 private:
  template <class... Parts>
  [[noreturn]] void reject(const CellRow& row, const Parts&... parts) const {
    refuse(concatenate(file_.path().native(), ':', row.line), parts...);
  }

  /// One value such as "text" does not make a header of a row that stands under another as full.
  bool may_be_data(const Candidate& candidate, const std::vector<Candidate>& rows) const {
    const auto is_enough = [&](const std::string& cell) { return consumer_.is_header({cell}); };
    const int64_t width = std::max<int64_t>(candidate.row.filled(), 2);
    const auto is_full_row_above = [&](const Candidate& other) {
      return other.row.line < candidate.row.line && other.delimiter == candidate.delimiter &&
             other.row.filled() >= width;
    };
    return std::ranges::any_of(candidate.row.cells, is_enough) &&
           std::ranges::any_of(rows, is_full_row_above);
  }

  /// With names for the columns at hand, one cell that happens to be a name makes no header.
  bool is_surely_header(const CellRow& row) const {
    const auto is_enough = [&](const std::string& cell) { return consumer_.is_header({cell}); };
    const auto is_column = [&](const std::string& cell) {
      return std::ranges::any_of(consumer_.columns,
                                 [&](const std::string& name) { return is_same_name(cell, name); });
    };
    const bool is_first_and_whole = row.line == 1 && row.cells.size() != consumer_.columns.size();
    return std::ranges::all_of(row.cells, is_column) ||
           (consumer_.is_header(row.cells) &&
            (is_first_and_whole || std::ranges::none_of(row.cells, is_enough)));
  }

  /// Nothing if no row has names that will do.
  std::optional<Candidate> find_header(const std::vector<Candidate>& rows) const {
    const auto fits = [&](const Candidate& c) {
      return consumer_.is_header(c.row.cells) && !may_be_data(c, rows) &&
             (consumer_.columns.empty() || is_surely_header(c.row));
    };
    const auto header = std::ranges::find_if(rows, fits);
    if (header == rows.end()) return std::nullopt;
    if (header->is_wide()) return *header;
    // A title may be a column's name by chance, as "Text" is.
    const auto below = [&](const Candidate& c) { return c.row.line > header->row.line; };
    const auto next = std::find_if(header, rows.end(), below);
    const auto better = std::find_if(next, rows.end(), [&](const Candidate& c) {
      return c.row.line == next->row.line && c.is_wide() && fits(c);
    });
    return better != rows.end() ? *better : *header;
  }

  Dialect dialect_of_columns(const std::vector<Candidate>& rows) {
    names_ = consumer_.columns;
    header_line_ = 0;
    if (names_.size() == 1) return {kNoDelimiter};
    const auto whole = std::ranges::find_if(rows, [&](const Candidate& c) {
      return c.row.line == 1 && c.row.cells.size() == names_.size();
    });
    return {whole != rows.end() ? whole->delimiter : usual_delimiter_};
  }

  /// Sets `header_line_` too. With no header and no columns, the likeliest row is taken for one, so
  /// that the consumer can say which names there are.
  Dialect find_dialect() {
    const std::vector<Candidate> rows = first_rows(chunk_, usual_delimiter_);
    std::optional<Candidate> header = find_header(rows);
    if (!header && consumer_.columns.empty()) {
      if (rows.empty()) return {usual_delimiter_};
      const auto wide = std::ranges::find_if(rows, &Candidate::is_wide);
      header = wide != rows.end() ? *wide : rows.front();
    }
    if (header) header_line_ = header->row.line;
    Dialect dialect = header ? dialect_of(*header) : dialect_of_columns(rows);
    const char delimiter = dialect.delimiter == kNoDelimiter ? usual_delimiter_ : dialect.delimiter;
    const bool quotes_its_header = header_line_ == 1 && chunk_.starts_with('"');
    if (delimiter == '\t' && !quotes_its_header) {
      dialect.has_quoting =
          has_quoting(file_, dialect, (header ? header->row.cells : names_).size());
    }
    return dialect;
  }

  CellSplitter& split_chunk() {
    CellSplitter& splitter = splitter_ ? *splitter_ : splitter_.emplace(find_dialect());
    const bool is_well_quoted = splitter.add(chunk_);
    chunk_.clear();
    for (CellRow& row : splitter.take_rows()) emit(row);
    if (!is_well_quoted) {
      reject(splitter.open_row(),
             "a cell starts with a quote, and text follows the quote that closes it; put the whole "
             "cell in quotes, and double each quote inside it");
    }
    check_width(splitter.open_row());
    if (splitter.open_row_bytes() > limits::kRecordBytes) {
      reject(splitter.open_row(), "the row is over ", limits::kRecordBytes >> 20,
             " MiB, or a quote in it never closes");
    }
    return splitter;
  }

  void check_width(const CellRow& row) const {
    if (std::ssize(row.cells) > limits::kColumns)
      reject(row, "the row has more than ", limits::kColumns, " cells");
  }

  void emit(CellRow& row) {
    check_width(row);
    if (row.filled() == 0) {
      if (!consumer_.takes_empty_values || names_.empty()) return;
      // A spreadsheet may end in rows that were once used.
      names_.size() == 1 ? take(row) : empty_lines_.push_back(row.line);
      return;
    }
    is_fenced_ |= row.line < header_line_ && row.cells.front().starts_with(kFence);
    if (row.line < header_line_) return;
    if (is_fenced_ && row.cells.size() == 1 && row.cells.front() == kFence) return;
    if (names_.empty()) {
      names_ = std::move(row.cells);
      return;
    }
    // Tables that were joined with `cat` repeat their header.
    if (names_.size() > 1 && row.cells == names_) return;
    for (const int64_t line : std::exchange(empty_lines_, {})) take({.line = line});
    take(std::move(row));
  }

  void take(CellRow row) const {
    const size_t width = names_.size();
    if (row.cells.size() > width &&
        !std::ranges::all_of(std::span{row.cells}.subspan(width), is_empty_cell)) {
      reject(row, "the row has ", row.cells.size(), " cells, but ",
             header_line_ > 0 ? concatenate("the header in line ", header_line_) : "data.columns",
             " has ", width, "; put a cell that holds the delimiter in quotes");
    }
    Field fields{.kind = Field::Kind::object};
    for (size_t i = 0; i < width; ++i) {
      if (i < row.cells.size()) {
        fields.items.push_back({Field::Kind::text, names_[i], std::move(row.cells[i])});
      } else if (consumer_.takes_empty_values) {
        fields.items.push_back({Field::Kind::null, names_[i]});
      }
    }
    consumer_.take({std::move(fields), row.line, true});
  }

  const InputFile& file_;
  char usual_delimiter_;
  const RowConsumer& consumer_;
  std::string chunk_;
  std::optional<CellSplitter> splitter_;
  int64_t header_line_ = 1;           // 0 if there is none
  std::vector<int64_t> empty_lines_;  // of the rows that wait for a filled one
  bool is_fenced_ = false;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<RowParser> csv_rows(const InputFile& file, char usual_delimiter,
                                    const RowConsumer& consumer) {
  return std::make_unique<CsvRows>(file, usual_delimiter, consumer);
}

}  // namespace hs
