// `keelrt perf`: sweeps a range of load, and reports what it has even if a level fails.
#include <cmath>

#include "base/scan.h"
#include "tools/common/files.h"
#include "tools/perf/plot.h"
#include "tools/perf/report.h"
#include "tools/perf/shared_region.h"
#include "tools/perf/workload.h"

namespace keelrt::perf {
namespace {

constexpr int kPlottedPercentile = 95;
constexpr double kMostConcurrency = 65536;
constexpr double kLeastRate = 1e-3;
constexpr double kMostRate = 1e8;

struct Range {
  explicit Range(const LoadArguments& load) : is_rate(!load.rate_range.empty()) {
    const std::string& text = is_rate ? load.rate_range : load.concurrency_range;
    const double most = is_rate ? kMostRate : kMostConcurrency;
    const auto refuse = [&] {
      reject("\"{}\" is not a range; write START[:END[:STEP]], as in 1:4, rising to at most {:.0f}", text, most);
    };
    std::vector<double> parts;
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view part = tools::trimmed(tools::take_until(rest, ":"));
      const double value = parts.emplace_back(keel::parse_as<double>(part).value_or(-1));
      if (!(value >= 0 && value <= most) || (!is_rate && value != std::floor(value))) refuse();
    }
    if (parts.empty() || parts.size() > 3) refuse();
    start = parts[0];
    end = parts.size() > 1 ? parts[1] : start;
    step = parts.size() > 2 ? parts[2] : 1;
    if (start < kLeastRate || step < kLeastRate) refuse();
    if (end == 0 && (load.latency_threshold_ms == 0 || load.binary_search))
      reject("a range that ends in 0 has no end, so it needs --latency-threshold, and cannot be searched");
    if (end == 0) end = most;
    if (end < start) refuse();
  }

  [[nodiscard]] int64_t last_index() const { return static_cast<int64_t>((end - start) / step + 1e-9); }
  [[nodiscard]] Level at(int64_t index) const { return {is_rate, start + static_cast<double>(index) * step}; }

  bool is_rate;
  double start, end, step;
};

// `is_quick(index)` measures a level, and tells whether it is within the latency threshold.
void sweep(const Range& range, bool searches, keel::FunctionRef<bool(int64_t)> is_quick) {
  int64_t low = 0;
  int64_t high = range.last_index();
  if (!searches) {
    while (low <= high && is_quick(low)) ++low;
    return;
  }
  if (!is_quick(low) || high == low || is_quick(high)) return;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (is_quick(middle) ? low : high) = middle;
  }
}

void measure_levels(const Arguments& arguments, std::vector<Measurement>& results) {
  const Range range(arguments.load);
  const Address address(arguments.server);
  const bool is_http = arguments.server.protocol == "http";
  const Clock::duration timeout = duration_of(arguments.server.timeout_seconds);
  const std::unique_ptr<Client> client = (is_http ? make_http_client : make_grpc_client)(address, timeout);
  const ServedModel model(*client, arguments.server);
  Workload workload = workload_for(model, arguments.request, is_http);
  catch_interrupts();
  std::optional<SharedRegion> region;
  if (arguments.request.shared_memory != "none") region.emplace(*client, model, arguments.request, workload);
  client->encode(workload);

  print_settings(arguments, workload);
  const LoadPlan plan{*client, workload.requests.size(), arguments.load, timeout};
  const int64_t threshold = arguments.load.latency_threshold_ms;
  sweep(range, arguments.load.binary_search, [&](int64_t index) {
    print_heading(range.at(index));
    const Measurement& result = results.emplace_back(measure(*client, model, plan, arguments, range.at(index)));
    print_measurement(result, arguments);
    if (threshold == 0 || 1e3 * result.latency <= static_cast<double>(threshold)) return true;
    print_line("Measured latency went over the set limit of {} msec.", threshold);
    return false;
  });
}

void save(const std::string& path, std::string_view text) {
  concerning(path, [&] { tools::replace_file(path, [&](std::ostream& out) { out << text; }); });
}

}  // namespace

bool perf_command(const Arguments& arguments) {
  const ReportArguments& report = arguments.report;
  const int percentile = arguments.window.percentile.value_or(kPlottedPercentile);
  for (const std::string& path : {report.csv, report.html}) {
    if (!path.empty()) concerning(path, [&] { tools::check_replaceable(path); });
  }
  std::vector<Curve> curves;
  for (const std::string& path : report.overlays)
    concerning(path, [&] { curves.emplace_back(path, tools::read_file(path), percentile); });

  std::vector<Measurement> results;
  std::exception_ptr failure;
  try {
    if (!arguments.server.model.empty()) measure_levels(arguments, results);
  } catch (const std::exception&) {
    if (results.empty()) throw;
    failure = std::current_exception();
  }
  if (!results.empty()) {
    print_summary(results, arguments);
    const std::string csv = csv_of(results, arguments);
    if (!report.csv.empty()) save(report.csv, csv);
    curves.emplace(curves.begin(), report.csv.empty() ? arguments.server.model : report.csv, csv, percentile);
  }
  if (!report.html.empty()) save(report.html, plot_html(curves, percentile));
  if (failure) std::rethrow_exception(failure);
  return std::ranges::all_of(results, &Measurement::is_stable);
}

}  // namespace keelrt::perf
