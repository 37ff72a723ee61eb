#include "run/reports/table.h"

#include <algorithm>
#include <sstream>

namespace hs {

std::string to_text(const Table& table, size_t text_columns) {
  std::vector<size_t> widths(table.at(0).size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (i < text_columns ? row[i] + padding : padding + row[i]) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string wrapped(const std::string& indent, const std::string& text) {
  constexpr size_t kColumns = 96;
  std::string lines;
  std::string line = indent;
  std::istringstream words{text};
  for (std::string word; words >> word;) {
    if (line.size() > indent.size() && line.size() + 1 + word.size() > kColumns) {
      lines += line + '\n';
      line.assign(indent.size(), ' ');
    }
    line += line.size() > indent.size() ? ' ' + word : word;
  }
  return lines + line + '\n';
}

}  // namespace hs
