#include "tools/cli/trtexec/summary.h"

#include <cmath>
#include <numeric>

#include "base/percentile.h"
#include "tools/cli/trtexec/log.h"

namespace keelrt::tools::cli::trtexec {
namespace {

class Series {
 public:
  template <class Measure>
  Series(std::span<const Query> queries, const Measure& measure) {
    for (const Query& query : queries) sorted_.push_back(measure(query));
    std::ranges::sort(sorted_);
  }
  Series(std::span<const Query> queries, Interval Query::* part)
      : Series(queries, [part](const Query& query) { return (query.*part).length(); }) {}

  [[nodiscard]] double sum() const { return std::reduce(sorted_.begin(), sorted_.end()); }
  [[nodiscard]] double mean() const { return sum() / static_cast<double>(sorted_.size()); }
  [[nodiscard]] double middle() const { return keel::median(sorted_); }

  [[nodiscard]] double variation() const {
    const double centre = mean();
    double squares = 0;
    for (const double value : sorted_) squares += (value - centre) * (value - centre);
    return centre > 0 ? std::sqrt(squares / static_cast<double>(sorted_.size())) / centre : 0;
  }

  [[nodiscard]] std::string text(std::span<const double> percentiles) const {
    std::string text = formatted("min = {:.6g} ms, max = {:.6g} ms, mean = {:.6g} ms, median = {:.6g} ms",
                                 sorted_.front(), sorted_.back(), mean(), middle());
    for (const double percent : percentiles) {
      text += formatted(", percentile({:g}%) = {:.6g} ms", percent,
                        keel::percentile(sorted_, percent, keel::PercentileRule::NearestRank));
    }
    return text;
  }

 private:
  std::vector<double> sorted_;
};

Series latencies(std::span<const Query> queries) {
  return {queries, [](const Query& query) { return query.latency(); }};
}

void print_averages(std::span<const Query> queries, size_t runs) {
  constexpr size_t kMostLines = 200;
  const size_t lines = queries.size() / runs;
  for (size_t line = 0; line < std::min(lines, kMostLines); ++line) {
    const std::span<const Query> group = queries.subspan(line * runs, runs);
    inform("Average on {} runs - GPU latency: {:.6g} ms - Host latency: {:.6g} ms (enqueue {:.6g} ms)", runs,
           Series(group, &Query::compute).mean(), latencies(group).mean(), Series(group, &Query::enqueue).mean());
  }
  if (lines > kMostLines) inform("... Omitting {} lines", lines - kMostLines);
}

}  // namespace

void print_summary(const Trace& trace, const Timing& timing, const Reports& reports) {
  const std::span<const Query> queries = trace.queries;
  Interval wall{queries.front().upload.start, 0};
  for (const Query& query : queries)
    wall = {std::min(wall.start, query.upload.start), std::max(wall.end, query.download.end)};
  const double seconds = wall.length() / 1e3;
  inform("Warmup completed {} queries over {:.6g} ms", trace.warm_up_queries, timing.warm_up_ms);
  inform("Timing trace has {} queries over {:.6g} s", queries.size(), seconds);
  inform("");
  inform("=== Trace details ===");
  inform("Trace averages of {} runs:", reports.average_runs);
  print_averages(queries, reports.average_runs);

  const Series enqueue(queries, &Query::enqueue);
  const Series upload(queries, &Query::upload);
  const Series compute(queries, &Query::compute);
  const Series download(queries, &Query::download);
  inform("");
  inform("=== Performance summary ===");
  inform("Throughput: {:.6g} qps", static_cast<double>(queries.size()) / seconds);
  inform("Latency: {}", latencies(queries).text(reports.percentiles));
  inform("Enqueue Time: {}", enqueue.text(reports.percentiles));
  inform("H2D Latency: {}", upload.text(reports.percentiles));
  inform("GPU Compute Time: {}", compute.text(reports.percentiles));
  inform("D2H Latency: {}", download.text(reports.percentiles));
  inform("Total Host Walltime: {:.6g} s", seconds);
  inform("Total GPU Compute Time: {:.6g} s", compute.sum() / 1e3);

  if (timing.transfers && std::max(upload.middle(), download.middle()) >= compute.middle())
    warn("* The copies take longer than the kernels, so they bound the throughput; --noDataTransfers leaves them out");
  if (compute.variation() > 0.025)
    warn(
        "* GPU compute time is unstable, with coefficient of variance = {:.6g}%; keep other work off the device, or "
        "raise --duration",
        compute.variation() * 100);
  if (timing.streams > 1)
    warn("* Several streams share the device, which lengthens each query; compare the throughput instead");
}

}  // namespace keelrt::tools::cli::trtexec
