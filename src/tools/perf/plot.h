// Latency against throughput, as one HTML file that needs no script and no network.
#pragma once

#include <span>

#include "tools/perf/curve.h"

namespace keelrt::perf {

std::string plot_html(std::span<const Curve> curves, int percentile);

}  // namespace keelrt::perf
