#include "tools/perf/plot.h"

#include <array>
#include <cmath>

#include "tools/kserve/refusal.h"
#include "tools/perf/arguments.h"

namespace keelrt::perf {
namespace {

constexpr double kLeft = 76, kRight = 830, kTop = 24, kBottom = 420;
// Okabe and Ito's, which colour-blind readers tell apart.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Latency against throughput</title>
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; margin-bottom: 0 }
svg { width: 100%; font-size: 13px; fill: currentColor }
.grid { stroke: currentColor; opacity: .15 }
polyline { fill: none; stroke: currentColor; stroke-width: 2 }
.runs { display: flex; flex-wrap: wrap; gap: 1em 3em; align-items: flex-start }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; overflow-wrap: anywhere }
th, td { text-align: right; padding: .15em .7em; border-bottom: 1px solid #8884 }
</style></head><body>
<h1>Latency against throughput</h1>
<p>Lower and further right is better. Each point is labelled with its load.</p>
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : server::as_utf8(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += is_markup ? formatted("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

// From 0, in steps of 1, 2 or 5 times a power of ten.
struct Axis {
  Axis(double largest, double from, double to) : start(from), end(to) {
    const double least_step = std::max(largest, 1e-3) / 7;
    const double power = std::pow(10, std::floor(std::log10(least_step)));
    for (const double factor : {10, 5, 2, 1}) {
      if (factor * power >= least_step) step = factor * power;
    }
    steps = std::max(1, static_cast<int>(std::ceil(1.02 * largest / step)));
  }

  [[nodiscard]] double at(double value) const { return start + (end - start) * value / (step * steps); }

  double start, end;
  double step = 1;
  int steps = 1;
};

std::string axes_svg(const Axis& x, const Axis& y, int percentile) {
  std::string svg;
  for (int tick = 0; tick <= x.steps; ++tick) {
    svg += formatted(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:.9g}</text>)",
        x.at(tick * x.step), kTop, kBottom, kBottom + 20, tick * x.step);
  }
  for (int tick = 0; tick <= y.steps; ++tick) {
    svg += formatted(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4:.9g}</text>)",
        y.at(tick * y.step), kLeft, kRight, kLeft - 8, tick * y.step);
  }
  svg += formatted(R"(<text x="{}" y="{}" text-anchor="middle">Inferences per second</text>)", (kLeft + kRight) / 2,
                   kBottom + 44);
  return svg +
         formatted(
             R"svg(<text transform="translate(16 {}) rotate(-90)" text-anchor="middle">p{} latency, ms</text>)svg",
             (kTop + kBottom) / 2, percentile);
}

std::string curve_svg(const Curve& curve, const Axis& x, const Axis& y, size_t index) {
  std::string line;
  std::string marks;
  for (const Curve::Point& point : curve.points) {
    const double across = x.at(point.throughput);
    const double down = y.at(point.latency_ms);
    line += formatted("{:.1f},{:.1f} ", across, down);
    marks += formatted(R"(<circle cx="{:.1f}" cy="{:.1f}" r="4"><title>{}: {:g} a second, {:g} ms</title></circle>)",
                       across, down, escaped(curve.name), point.throughput, point.latency_ms);
    // Two runs often have points close together.
    marks +=
        formatted(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{:.9g}</text>)", across + (index % 2 == 0 ? 7 : -7),
                  down + (index % 2 == 0 ? 15 : -7), index % 2 == 0 ? "start" : "end", point.level);
  }
  return formatted("\n<g style=\"color:{}\" fill=\"currentColor\"><polyline points=\"{}\"/>{}</g>",
                   kColours[index % kColours.size()], line, marks);
}

std::string curve_table(const Curve& curve, int percentile, size_t index) {
  std::string html =
      formatted("<table><caption style=\"color:{}\">&#9679; {}</caption>\n<tr><th>{}<th>Inferences/s<th>p{}, ms\n",
                kColours[index % kColours.size()], escaped(curve.name), curve.is_rate ? "Request rate" : "Concurrency",
                percentile);
  for (const Curve::Point& point : curve.points)
    html += formatted("<tr><td>{:.9g}<td>{:.1f}<td>{:.3f}\n", point.level, point.throughput, point.latency_ms);
  return html + "</table>\n";
}

}  // namespace

std::string plot_html(std::span<const Curve> curves, int percentile) {
  Curve::Point largest;
  for (const Curve& curve : curves) {
    for (const Curve::Point& point : curve.points)
      largest = {0, std::max(largest.throughput, point.throughput), std::max(largest.latency_ms, point.latency_ms)};
  }
  const Axis x(largest.throughput, kLeft, kRight);
  const Axis y(largest.latency_ms, kBottom, kTop);
  std::string svg = axes_svg(x, y, percentile);
  std::string tables;
  for (size_t index = 0; index < curves.size(); ++index) {
    svg += curve_svg(curves[index], x, y, index);
    tables += curve_table(curves[index], percentile, index);
  }
  return formatted(
      "{}<svg viewBox=\"0 0 860 476\" role=\"img\" aria-label=\"The tables below, as a plot\">{}</svg>\n"
      "<div class=\"runs\">\n{}</div></body></html>\n",
      kHead, svg, tables);
}

}  // namespace keelrt::perf
