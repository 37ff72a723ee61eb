#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hs {

bool is_empty_cell(const std::string& cell);

/// One row of a table.
struct CellRow {
  std::vector<std::string> cells;
  int64_t line = 1;

  int64_t filled() const;
};

struct Dialect {
  char delimiter;
  /// Whether spaces around a cell are layout. Otherwise they are part of its text.
  bool padded = false;
  /// False if a quote is text wherever it stands.
  bool has_quoting = true;
};

/// Cuts a text, piece by piece, into rows of cells as RFC 4180 has them, and leaves out the empty
/// lines. A quote inside a cell that does not start with one, as in `a 5" nail`, is only text.
class CellSplitter {
 public:
  explicit CellSplitter(Dialect dialect) : dialect_(dialect) {}

  /// False if text follows a cell's closing quote.
  bool add(std::string_view text);
  /// False if a quote is still open.
  bool finish();

  std::vector<CellRow> take_rows() { return std::exchange(rows_, {}); }
  const CellRow& open_row() const { return row_; }
  int64_t open_row_bytes() const { return row_bytes_ + std::ssize(cell_); }

 private:
  enum class Place : uint8_t { before_cell, in_bare_cell, in_quotes, after_quote, after_cell };

  size_t plain_text_size(std::string_view text) const;
  bool ends_cell(char c) const { return c == dialect_.delimiter || c == '\n' || c == '\r'; }
  bool take(char c);
  void end_cell();
  void end_row();

  Dialect dialect_;
  Place place_ = Place::before_cell;
  std::string cell_;
  CellRow row_;
  int64_t row_bytes_ = 0;
  std::vector<CellRow> rows_;
};

}  // namespace hs
