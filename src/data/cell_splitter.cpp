#include "src/data/cell_splitter.h"

#include <algorithm>

#include "src/base/text.h"

namespace hs {
namespace {

constexpr std::string_view kCellPadding = " \t";

}  // namespace

bool is_empty_cell(const std::string& cell) { return trimmed(cell, kCellPadding).empty(); }

int64_t CellRow::filled() const {
  return std::ssize(cells) - std::ranges::count_if(cells, is_empty_cell);
}

bool CellSplitter::add(std::string_view text) {
  while (true) {
    const size_t size = plain_text_size(text);
    cell_ += text.substr(0, size);
    if (size == text.size()) return true;
    if (!take(text[size])) return false;
    text.remove_prefix(size + 1);
  }
}

bool CellSplitter::finish() {
  if (place_ == Place::in_quotes) return false;
  end_row();
  return true;
}

size_t CellSplitter::plain_text_size(std::string_view text) const {
  if (place_ == Place::in_quotes) return std::min(text.find('"'), text.size());
  if (place_ != Place::in_bare_cell) return 0;
  return std::ranges::find_if(text, [&](char c) { return ends_cell(c); }) - text.begin();
}

bool CellSplitter::take(char c) {
  if (place_ == Place::in_quotes) {
    place_ = Place::after_quote;
  } else if (ends_cell(c)) {
    c == dialect_.delimiter ? end_cell() : end_row();
  } else if (dialect_.padded && kCellPadding.find(c) != std::string_view::npos) {
    if (place_ == Place::after_quote) place_ = Place::after_cell;
  } else if (place_ == Place::before_cell) {
    place_ = c == '"' && dialect_.has_quoting ? Place::in_quotes : Place::in_bare_cell;
    if (place_ == Place::in_bare_cell) cell_ += c;
  } else if (place_ == Place::after_quote && c == '"') {
    place_ = Place::in_quotes;
    cell_ += c;
  } else {
    return false;
  }
  return true;
}

void CellSplitter::end_cell() {
  if (dialect_.padded && place_ == Place::in_bare_cell)
    cell_.erase(cell_.find_last_not_of(kCellPadding) + 1);
  row_bytes_ += std::ssize(cell_);
  row_.cells.push_back(cell_);
  cell_.clear();
  place_ = Place::before_cell;
}

void CellSplitter::end_row() {
  if (place_ != Place::before_cell || !row_.cells.empty()) end_cell();
  int64_t next_line = row_.line + 1;
  for (const std::string& cell : row_.cells) next_line += std::ranges::count(cell, '\n');
  CellRow row = std::exchange(row_, {.line = next_line});
  // Python writes "" for the empty value of a table with one column.
  const bool is_blank_line = row.cells.size() == 1 && !row.cells[0].empty() && row.filled() == 0;
  if (!row.cells.empty() && !is_blank_line) rows_.push_back(std::move(row));
  row_bytes_ = 0;
}

}  // namespace hs
