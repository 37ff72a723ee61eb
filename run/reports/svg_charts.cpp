#include "run/reports/svg_charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace hs {
namespace {

constexpr double kWidth = 860;

const char* color_of(size_t index) {
  constexpr std::array kPalette{"#8a8f98", "#0072b2", "#56b4e9", "#e69f00", "#009e73",
                                "#d55e00", "#cc79a7", "#7b61c9", "#9a8700"};
  return kPalette[index % kPalette.size()];
}

std::string svg(double height, const std::string& content) {
  return fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">{}</svg>)", kWidth, height, content);
}

std::string text_at(double x, double y, const char* anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escaped(text));
}

/// Maps a range of values onto pixels, with round ticks that take it in.
struct Scale {
  Scale(double least, double most, double from_pixel, double to_pixel, double finest)
      : from(from_pixel), to(to_pixel) {
    const double rough = std::max((most - least) / 6, finest);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double multiple = rough / power;
    tick = power * (multiple <= 1 ? 1 : multiple <= 2 ? 2 : multiple <= 5 ? 5 : 10);
    low = std::floor(least / tick) * tick;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / tick)));
  }

  double operator()(double value) const {
    return from + (value - low) / (ticks * tick) * (to - from);
  }
  double value_at(int index) const { return low + index * tick; }

  double from;
  double to;
  double tick;
  double low;
  int ticks;
};

std::string polyline(const Curve& curve, const Scale& x, const Scale& y) {
  constexpr size_t kMostPoints = 1000;
  const size_t stride = curve.values.size() / kMostPoints + 1;
  std::string points;
  for (size_t i = 0; i < curve.values.size(); i += stride) {
    if (!std::isfinite(curve.values[i])) continue;
    points += fmt::format("{:.1f},{:.1f} ", x(static_cast<double>(i + 1)), y(curve.values[i]));
  }
  return fmt::format(R"(<polyline points="{}" stroke="{}"/>)", points, color_of(curve.color));
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool special = std::string_view{"&<>\"'"}.find(c) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", int{c}) : std::string{c};
  }
  return safe;
}

std::string bar_chart(const std::vector<Bar>& bars) {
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
  return svg(top, content);
}

std::string line_chart(const std::vector<Curve>& curves, std::string_view axis_title) {
  constexpr double kBottom = 260;
  std::vector<double> finite;
  size_t steps = 1;
  for (const Curve& curve : curves) {
    std::ranges::copy_if(curve.values, std::back_inserter(finite),
                         [](double value) { return std::isfinite(value); });
    steps = std::max(steps, curve.values.size());
  }
  if (finite.empty()) return "";
  const auto [least, most] = std::ranges::minmax(finite);
  const Scale x{0, static_cast<double>(steps), 80, kWidth - 120, 1};
  const Scale y{least, most, kBottom, 30, most > least ? 0.0 : 1.0};

  std::string content =
      text_at(x.from, 14, "start", axis_title) + text_at(x.to + 30, kBottom + 20, "start", "step");
  for (int i = 0; i <= y.ticks; ++i) {
    const double at = y(y.value_at(i));
    content += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", x.from, at, x.to);
    content += text_at(x.from - 10, at + 4, "end", fmt::format("{:.5g}", y.value_at(i)));
  }
  for (int i = 0; i <= x.ticks; ++i) {
    content +=
        text_at(x(x.value_at(i)), kBottom + 20, "middle", fmt::format("{:.0f}", x.value_at(i)));
  }
  double legend = y.to;
  for (const Curve& curve : curves) {
    content += polyline(curve, x, y);
    content += fmt::format(R"(<rect x="{}" y="{}" width="16" height="4" fill="{}"/>)", x.to + 20,
                           legend, color_of(curve.color));
    content += text_at(x.to + 42, legend + 6, "start", curve.name);
    legend += 22;
  }
  return svg(kBottom + 30, content);
}

}  // namespace hs
