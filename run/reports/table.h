#pragma once

#include <string>
#include <vector>

namespace hs {

/// Rows of cells, the heading first. A row may be shorter than the heading.
using Table = std::vector<std::vector<std::string>>;

/// In aligned columns: the first `text_columns` to the left, the numbers after them to the right.
std::string to_text(const Table& table, size_t text_columns = 1);

/// `text` after `indent`, broken into lines that fit a terminal.
std::string wrapped(const std::string& indent, const std::string& text);

}  // namespace hs
