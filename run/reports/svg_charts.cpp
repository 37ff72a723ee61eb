#include "run/reports/svg_charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "run/reports/html.h"

namespace hs {
namespace {

// The plot of a line chart, in pixels.
constexpr double kPlotLeft = 64;
constexpr double kPlotRight = 364;
constexpr double kPlotTop = 36;
constexpr double kPlotBottom = 236;

std::string color_of(size_t index) {
  constexpr std::array kPalette{"#8a8f98", "#0072b2", "#d55e00", "#009e73", "#e69f00",
                                "#cc79a7", "#56b4e9", "#7b61c9", "#9a8700"};
  if (index < kPalette.size()) return kPalette[index];
  return fmt::format("hsl({} 60% 50%)", index * 137 % 360);  // the golden angle spreads them
}

std::string svg(double width, double height, const std::string& content) {
  return fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\">{}</svg>\n", width, height, content);
}

std::string text_at(double x, double y, const char* anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escaped(text));
}

std::string label_of(double value) {
  const double size = std::abs(value);
  for (const auto& [unit, suffix] : {std::pair{1e12, 'T'}, {1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}}) {
    if (size >= unit && size < 1e15) return fmt::format("{:.5g}{}", value / unit, suffix);
  }
  return fmt::format("{:.5g}", value);
}

/// An axis from its first tick to its last.
struct Scale {
  /// From 0 to 1.
  double share_at(double value) const {
    const auto place = [&](double at) { return is_logarithmic ? std::log(at) : at; };
    return (place(value) - place(ticks.front())) / (place(ticks.back()) - place(ticks.front()));
  }

  std::vector<double> ticks;
  bool is_logarithmic = false;
};

/// The least of 1, 2 and 5 times a power of ten that is not below `value`.
double round_number_from(double value) {
  const double power = std::pow(10, std::floor(std::log10(value)));
  const double multiple = value / power;
  return power * (multiple <= 1 ? 1 : multiple <= 2 ? 2 : multiple <= 5 ? 5 : 10);
}

Scale linear_scale(double least, double most) {
  const double span = most > least ? std::max(most - least, std::abs(most) / 1000) : std::abs(most);
  const double tick = span > 0 ? round_number_from(span / 5) : 1;
  const double first = std::floor(least / tick);
  Scale scale;
  while (scale.ticks.size() < 2 || scale.ticks.back() < most) {
    scale.ticks.push_back((first + static_cast<double>(scale.ticks.size())) * tick);
  }
  return scale;
}

/// Its ticks are at 1, 2 and 5 in each decade if there are few, and else at whole decades.
Scale logarithmic_scale(double least, double most) {
  const double decades = std::log10(most / least);
  const auto next = [&](double tick) {
    return decades <= 2.5 ? round_number_from(1.5 * tick)
                          : tick * std::pow(10, std::ceil(decades / 6));
  };
  double first = std::pow(10, std::floor(std::log10(least)));
  while (next(first) <= least) first = next(first);
  Scale scale{{first}, true};
  while (scale.ticks.back() < most) scale.ticks.push_back(next(scale.ticks.back()));
  return scale;
}

struct Plot {
  double x_pixel(double value) const { return std::lerp(kPlotLeft, kPlotRight, x.share_at(value)); }
  double y_pixel(double value) const { return std::lerp(kPlotBottom, kPlotTop, y.share_at(value)); }
  std::string pixel(double at, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x_pixel(at), y_pixel(value));
  }

  Scale x;
  Scale y;
};

/// The points of a curve that lie in one column of pixels.
struct Column {
  void add(const Point& point) {
    x = point.x;
    if (!std::isfinite(point.y)) {
      has_fault = true;
      return;
    }
    least = std::min(least, point.y);
    most = std::max(most, point.y);
    mean += (point.y - mean) / static_cast<double>(++count);
  }

  double x = 0;       // of the last
  int64_t count = 0;  // of those that are finite
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  double mean = 0;
  bool has_fault = false;
};

Plot plot_for(const std::vector<Curve>& curves, const Axes& axes) {
  constexpr double kWideRange = 4;
  Column all;
  double right = 0;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points) all.add(point);
    right = std::max(right, all.x);
  }
  if (axes.y_from_zero || all.count == 0) all.add({0, 0});
  const bool is_wide = all.least > 0 && all.most > kWideRange * all.least;
  return {linear_scale(0, right),
          is_wide ? logarithmic_scale(all.least, all.most) : linear_scale(all.least, all.most)};
}

std::vector<Column> columns_of(const Curve& curve, const Plot& plot) {
  std::vector<Column> columns;
  double end = 0;  // of the last column
  for (const Point& point : curve.points) {
    if (const double at = plot.x_pixel(point.x); at > end) {
      columns.emplace_back();
      end = std::ceil(at);
    }
    columns.back().add(point);
  }
  return columns;
}

std::string drawn(const Curve& curve, const Plot& plot) {
  constexpr size_t kMostDots = 30;
  const std::vector<Column> columns = columns_of(curve, plot);
  std::string line;
  std::string band;
  std::string marks;
  for (const Column& column : columns) {
    const double x = plot.x_pixel(column.x);
    if (column.has_fault) {
      marks += fmt::format(R"(<path class="fault" d="M{:.1f} {}l6 6m0 -6l-6 6"/>)", x - 3,
                           kPlotTop - 12);
    }
    if (column.count == 0) continue;
    line += plot.pixel(column.x, column.mean);
    band.insert(0, plot.pixel(column.x, column.least));
    band += plot.pixel(column.x, column.most);
    if (columns.size() > kMostDots) continue;
    marks +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2"/>)", x, plot.y_pixel(column.mean));
  }
  if (columns.size() < curve.points.size()) marks += "<polygon points=\"" + band + "\"/>";
  return fmt::format(
      R"(<g stroke="{0}" fill="{0}"{4}><title>{1}</title>{2}<polyline points="{3}"/></g>)",
      color_of(curve.color), escaped(curve.name), marks, line,
      curve.is_dashed ? R"( class="dashed")" : "");
}

}  // namespace

std::string bar_chart(const std::vector<Bar>& bars) {
  constexpr double kWidth = 1100;
  constexpr double kLeft = 80;
  constexpr double kRow = 32;
  double longest = 0;
  for (const Bar& bar : bars) longest = std::max(longest, bar.value);
  std::string content;
  double top = 0;
  for (const Bar& bar : bars) {
    const double length = bar.value / longest * (kWidth - kLeft - 150);
    content += text_at(kLeft - 10, top + 17, "end", bar.name);
    content += fmt::format(R"(<rect x="{}" y="{}" width="{:.1f}" height="24" rx="3" fill="{}"/>)",
                           kLeft, top, length, color_of(bar.color));
    content += text_at(kLeft + length + 8, top + 17, "start", bar.label);
    top += kRow;
  }
  return svg(kWidth, top, content);
}

std::string line_chart(const std::vector<Curve>& curves, const Axes& axes) {
  if (std::ranges::all_of(curves, [](const Curve& curve) { return curve.points.empty(); })) {
    return "";
  }
  const Plot plot = plot_for(curves, axes);
  std::string content =
      text_at(kPlotLeft, 14, "start",
              axes.y_title + (plot.y.is_logarithmic ? " (log scale)" : "")) +
      text_at(std::midpoint(kPlotLeft, kPlotRight), kPlotBottom + 38, "middle", axes.x_title);
  for (const double tick : plot.y.ticks) {
    const double at = plot.y_pixel(tick);
    content += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kPlotLeft, at, kPlotRight);
    content += text_at(kPlotLeft - 6, at + 4, "end", label_of(tick));
  }
  for (const double tick : plot.x.ticks) {
    content += text_at(plot.x_pixel(tick), kPlotBottom + 19, "middle", label_of(tick));
  }
  for (const Curve& curve : curves) content += drawn(curve, plot);
  return svg(kPlotRight + 24, kPlotBottom + 46, content);
}

std::string legend(const std::vector<Curve>& curves) {
  std::string entries;
  for (const Curve& curve : curves) {
    entries += fmt::format(R"(<span><i style="border-top: 3px {} {}"></i>{}</span>)",
                           curve.is_dashed ? "dotted" : "solid", color_of(curve.color),
                           escaped(curve.name));
  }
  return "<div class=\"legend\">" + entries + "</div>\n";
}

std::string side_by_side(const std::string& charts) {
  return charts.empty() ? "" : "<div class=\"charts\">\n" + charts + "</div>\n";
}

}  // namespace hs
