#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hs {

/// Safe as the text of an HTML or SVG element or attribute.
std::string escaped(std::string_view text);

struct Bar {
  std::string name;
  size_t color;  // an index into the charts' palette
  double value;
  std::string label;
};

std::string bar_chart(const std::vector<Bar>& bars);

struct Curve {
  std::string name;
  size_t color;
  /// At steps 1, 2 and so on. Those that are not finite are left out.
  std::vector<double> values;
};

std::string line_chart(const std::vector<Curve>& curves, std::string_view axis_title);

}  // namespace hs
