#pragma once

#include <string>
#include <vector>

namespace hs {

struct Bar {
  std::string name;
  size_t color;  // an index into the charts' palette
  double value;
  std::string label;
};

std::string bar_chart(const std::vector<Bar>& bars);

struct Point {
  double x;
  double y;
};

struct Curve {
  std::string name;
  size_t color;
  /// From left to right, with an x of at least 0. A y that is not finite gets a cross at the top.
  std::vector<Point> points{};
  bool is_dashed = false;
};

struct Axes {
  std::string x_title;
  std::string y_title;
  /// Else y is logarithmic if it is positive and spans a wide range.
  bool y_from_zero = false;
};

/// Nothing if there are no points. Those that share a pixel's column become their mean, in a band
/// from their least to their most, so the chart stays small and no spike is lost.
std::string line_chart(const std::vector<Curve>& curves, const Axes& axes);

std::string legend(const std::vector<Curve>& curves);
/// Line charts, as many in a row as the window has room for.
std::string side_by_side(const std::string& charts);

}  // namespace hs
