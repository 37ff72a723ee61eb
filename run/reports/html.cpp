#include "run/reports/html.h"

#include <fmt/format.h>

#include "src/base/utf8.h"

namespace hs {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 0.6rem; }
h3 { font-size: 1rem; margin: 1.2rem 0 0.3rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25rem 0.6rem; border-bottom: 1px solid #8884; vertical-align: top; }
.figures th, .figures td { text-align: right; white-space: nowrap; }
.text th, .text td { text-align: left; white-space: pre-wrap; min-width: 6em; }
.figures th:first-child, .figures td:first-child { text-align: left; }
.text td:first-child { white-space: nowrap; }
.legend { position: sticky; top: 0; background: Canvas; padding: 0.4rem 0; max-height: 20vh;
          overflow-y: auto; }
.legend span { display: inline-block; margin-right: 1.2rem; }
.legend i { display: inline-block; width: 1.2rem; margin: 0 0.4rem 4px 0; }
.charts { display: grid; gap: 1rem;
          grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); }
summary { cursor: pointer; }
text { fill: currentColor; font-size: 13px; }
polyline { fill: none; stroke-width: 1.6; stroke-linejoin: round; }
polygon { opacity: 0.25; stroke-linejoin: round; }
.dashed polyline { stroke-dasharray: 4 3; stroke-width: 2; }
.confusion { width: auto; }
.confusion th { font-weight: normal; overflow-wrap: normal; text-align: right; }
.confusion td { text-align: center; min-width: 2.2em; }
.confusion tr:first-child th { text-align: center; vertical-align: bottom; }
.many tr:first-child th + th { writing-mode: sideways-lr; text-align: left; }
.grid { stroke: #8884; }
</style>
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of("&<>\"'\n\t", begin), text.size());
    safe += printable(text.substr(begin, end - begin));
    if (end < text.size()) safe += fmt::format("&#{};", int{text[end]});
    begin = end + 1;
  }
  return safe;
}

std::string html_page(std::string_view title, const std::string& content) {
  return fmt::format("{0}<title>Halfstep: {1}</title>\n<h1>{1}</h1>\n{2}</html>\n", kHead,
                     escaped(title), content);
}

std::string section(std::string_view title, const std::string& content) {
  return content.empty() ? "" : fmt::format("<h2>{}</h2>\n{}\n", escaped(title), content);
}

std::string html_list(const std::vector<std::string>& sentences) {
  std::string items;
  for (const std::string& sentence : sentences) items += "<li>" + escaped(sentence) + "</li>\n";
  return items.empty() ? "" : "<ul>\n" + items + "</ul>\n";
}

std::string html_table(const Table& table, Cells cells) {
  std::string rows;
  for (const auto& row : table) {
    rows += "<tr>";
    for (const std::string& cell : row) {
      rows += fmt::format("<{0}>{1}</{0}>", &row == table.data() ? "th" : "td", escaped(cell));
    }
    rows += "</tr>\n";
  }
  return fmt::format("<div class=\"table\"><table class=\"{}\">\n{}</table></div>\n",
                     cells == Cells::text ? "text" : "figures", rows);
}

}  // namespace hs
