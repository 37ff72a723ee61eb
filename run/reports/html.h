// The parts of a page that needs no script and no other file.
#pragma once

#include <string>
#include <string_view>

#include "run/reports/table.h"

namespace hs {

/// Safe as the text of an HTML or SVG element or attribute. Control characters other than line
/// breaks and tabs, and bytes that are not UTF-8, become \xNN.
std::string escaped(std::string_view text);

// A `title` and a table's cells are text. A `content` is HTML.

std::string html_page(std::string_view title, const std::string& content);
/// Nothing if it has no content.
std::string section(std::string_view title, const std::string& content);
std::string html_list(const std::vector<std::string>& sentences);

enum class Cells : uint8_t { figures, text };

std::string html_table(const Table& table, Cells cells = Cells::figures);

}  // namespace hs
