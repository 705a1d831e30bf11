// One run as the plot needs it, from the CSV of `keelrt perf` or of perf_analyzer.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keelrt::perf {

struct Curve {
  // Takes the latency from the column of that percentile. A failure names the line.
  Curve(std::string label, std::string_view csv, int percentile);

  struct Point {
    double level = 0;
    double throughput = 0;
    double latency_ms = 0;
  };

  std::string name;
  bool is_rate = false;
  std::vector<Point> points;  // by level; not empty
};

}  // namespace keelrt::perf
