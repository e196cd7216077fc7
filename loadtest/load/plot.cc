#include "loadtest/load/plot.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "loadtest/load/report.h"

namespace canopy::loadtest {
namespace {

// The plotting area within a 520 by 290 picture.
constexpr double kLeft = 76;
constexpr double kRight = 494;
constexpr double kTop = 12;
constexpr double kBottom = 244;

// Maps values to pixels. The first and last ticks are its ends.
struct Axis {
  std::vector<double> ticks;
  bool log = false;

  double Place(double value, double from, double to) const {
    const auto scale = [&](double v) { return log ? std::log(v) : v; };
    const double low = scale(ticks.front());
    return from + (to - from) * (scale(value) - low) / (scale(ticks.back()) - low);
  }
};

Axis StepAxis(double high, double step) {
  Axis axis{{0}};
  // The slack keeps a rounding error in `high` from adding a tick.
  while (axis.ticks.back() < high - step / 1000) axis.ticks.push_back(axis.ticks.back() + step);
  return axis;
}

// From zero, in at most five steps of 1, 2 or 5 times a power of ten.
Axis LinearAxis(double high) {
  if (high <= 0) high = 1;
  const double power = std::pow(10, std::floor(std::log10(high / 5)));
  for (const double factor : {1, 2, 5}) {
    if (5 * factor * power >= high) return StepAxis(high, factor * power);
  }
  return StepAxis(high, 10 * power);
}

Axis LogAxis(double low, double high) {
  Axis axis{{std::pow(10, std::floor(std::log10(low)))}, /*log=*/true};
  do {
    axis.ticks.push_back(axis.ticks.back() * 10);
  } while (axis.ticks.back() < high);
  return axis;
}

std::string Grid(const Plot& plot, const Axis& x_axis, const Axis& y_axis) {
  constexpr char kLine[] = R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>)";
  constexpr char kText[] = R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)";
  std::string svg;
  for (size_t i = 0; i < x_axis.ticks.size(); ++i) {
    const double x = x_axis.Place(x_axis.ticks[i], kLeft, kRight);
    const std::string label =
        plot.x_ticks.empty() ? FormatNumber(x_axis.ticks[i]) : std::string(plot.x_ticks[i]);
    absl::StrAppendFormat(&svg, kLine, x, kTop, x, kBottom);
    absl::StrAppendFormat(&svg, kText, x, kBottom + 17, "middle", label);
  }
  for (const double tick : y_axis.ticks) {
    const double y = y_axis.Place(tick, kBottom, kTop);
    absl::StrAppendFormat(&svg, kLine, kLeft, y, kRight, y);
    absl::StrAppendFormat(&svg, kText, kLeft - 7, y + 4, "end", FormatNumber(tick));
  }
  absl::StrAppendFormat(&svg, kText, (kLeft + kRight) / 2, kBottom + 38, "middle", plot.x_label);
  absl::StrAppend(&svg, R"svg(<g transform="rotate(-90)">)svg",
                  absl::StrFormat(kText, -(kTop + kBottom) / 2, 12.0, "middle", plot.y_label),
                  "</g>\n");
  return svg;
}

}  // namespace

std::string FormatPlot(const Plot& plot) {
  Point high{0, 0};
  double low_y = std::numeric_limits<double>::infinity();
  for (const Series& series : plot.series) {
    for (const Point& point : series.points) {
      high = {std::max(high.x, point.x), std::max(high.y, point.y)};
      low_y = std::min(low_y, point.y);
    }
  }
  if (std::isinf(low_y)) return "";
  const Axis x_axis = plot.x_ticks.empty()
                          ? LinearAxis(high.x)
                          : StepAxis(static_cast<double>(plot.x_ticks.size() - 1), 1);
  const Axis y_axis = plot.log_y ? LogAxis(low_y, high.y) : LinearAxis(high.y);

  std::string legend;
  std::string lines;
  for (size_t i = 0; i < plot.series.size(); ++i) {
    const Series& series = plot.series[i];
    if (series.points.empty()) continue;
    absl::StrAppendFormat(&legend, R"(<span><i class="s%d">●</i> %s</span> )", i, series.name);
    absl::StrAppendFormat(&lines, R"(<g class="s%d">)", i);
    std::string path;
    for (const Point& point : series.points) {
      const double x = x_axis.Place(point.x, kLeft, kRight);
      const double y = y_axis.Place(point.y, kBottom, kTop);
      absl::StrAppendFormat(&path, "%.1f,%.1f ", x, y);
      absl::StrAppendFormat(&lines,
                            R"(<circle cx="%.1f" cy="%.1f" r="2.5"><title>%s</title></circle>)", x,
                            y, FormatNumber(point.y));
    }
    absl::StrAppend(&lines, R"(<polyline points=")", path, "\"/></g>\n");
  }
  return absl::StrCat("<figure><figcaption><b>", plot.title, "</b> ", legend, "</figcaption>\n",
                      R"(<svg viewBox="0 0 520 290" role="img" aria-label=")", plot.title, "\">",
                      Grid(plot, x_axis, y_axis), lines, "</svg></figure>\n");
}

}  // namespace canopy::loadtest
