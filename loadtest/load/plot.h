// Line plots as inline SVG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace canopy::loadtest {

struct Point {
  double x;
  double y;
};

struct Series {
  std::string_view name;
  std::vector<Point> points;  // By rising x. No value is negative.
};

// The texts are the program's own: they are not escaped.
struct Plot {
  std::string_view title;
  std::string_view x_label;
  std::string_view y_label;
  std::vector<Series> series;                  // Up to four; those without points are left out.
  std::vector<std::string_view> x_ticks = {};  // Labels of x = 0, 1, ...; by default, numbers.
  bool log_y = false;                          // Every y must then be above zero.
};

// A <figure>, for a page that includes kPlotStyle.
std::string FormatPlot(const Plot& plot);

inline constexpr std::string_view kPlotStyle = R"(
figure { margin: 0 }
figcaption b { margin-right: 1em }
figcaption span { margin-right: .8em; white-space: nowrap }
svg { width: 100%; font-size: 12px }
svg text { fill: currentColor }
svg line { stroke: #8884 }
svg polyline { fill: none; stroke: currentColor; stroke-width: 2 }
svg circle { fill: currentColor }
.s0 { color: #2b7bd4 } .s1 { color: #d9730d } .s2 { color: #1f9d6b } .s3 { color: #b04fc4 }
)";

}  // namespace canopy::loadtest
