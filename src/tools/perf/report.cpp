#include "tools/perf/report.h"

#include <cmath>
#include <ranges>

namespace keelrt::perf {
namespace {

// Past this share of a core, a thread of the generator makes requests wait for it.
constexpr double kSaturated = 0.9;

int64_t microseconds(double seconds) { return std::llround(std::max(seconds, 0.0) * 1e6); }

std::string latency_name(const Arguments& arguments, const char* mean) {
  return arguments.window.percentile ? formatted("p{}", *arguments.window.percentile) : mean;
}

// A request's mean times on the server, in microseconds.
struct ServerParts {
  explicit ServerParts(const ServerTotals& totals) {
    const auto mean = [&](double seconds) { return microseconds(seconds / std::max(totals.successes, 1.0)); };
    request = mean(totals.request);
    queue = mean(totals.queue);
    input = mean(totals.compute_input);
    infer = mean(totals.compute_infer);
    output = mean(totals.compute_output);
  }

  [[nodiscard]] int64_t rest_of(int64_t whole) const {
    return std::max<int64_t>(whole - queue - input - infer - output, 0);
  }

  int64_t request, queue, input, infer, output;
};

void print_server(const ServerTotals& totals) {
  const ServerParts parts(totals);
  print_line(
      "  Server: \n    Inference count: {:.0f}\n    Execution count: {:.0f}\n    Successful request count: {:.0f}",
      totals.inferences, totals.executions, totals.successes);
  print_line(
      "    Avg request latency: {} usec (overhead {} usec + queue {} usec + compute input {} usec + compute infer {} "
      "usec + compute output {} usec)",
      parts.request, parts.rest_of(parts.request), parts.queue, parts.input, parts.infer, parts.output);
}

using Cells = std::vector<std::pair<std::string, std::string>>;

Cells cells_of(const Measurement& result, const Arguments& arguments) {
  const bool is_verbose = arguments.report.verbose_csv;
  Cells cells{{result.level.is_rate ? "Request Rate" : "Concurrency", formatted("{:.10g}", result.level.value)},
              {"Inferences/Second", formatted("{:g}", result.throughput)}};
  const auto add = [&](std::string name, int64_t value) { cells.emplace_back(std::move(name), std::to_string(value)); };
  const int64_t waiting = microseconds(result.mean - result.sending - result.receiving);
  add("Client Send", microseconds(result.sending));
  if (result.server) {
    const ServerParts parts(*result.server);
    add("Network+Server Send/Recv", parts.rest_of(waiting));
    add("Server Queue", parts.queue);
    add("Server Compute Input", parts.input);
    add("Server Compute Infer", parts.infer);
    add("Server Compute Output", parts.output);
  }
  add("Client Recv", microseconds(result.receiving));
  for (const auto& [percent, seconds] : result.percentiles)
    add(formatted("p{} latency", percent), microseconds(seconds));
  if (is_verbose) {
    if (!arguments.window.percentile) add("Avg latency", microseconds(result.mean));
    add("request/response", microseconds(result.sending + result.receiving));
    add("response wait", waiting);
  }
  if (is_verbose && result.level.is_rate) add("Late Sends", result.late_sends);
  return cells;
}

}  // namespace

void print_settings(const Arguments& arguments, const Workload& workload) {
  const WindowArguments& window = arguments.window;
  print_line("*** Measurement Settings ***\n  Batch size: {}", arguments.request.batch);
  if (window.request_count > 0) {
    print_line("  Sending a total of {} requests", window.request_count);
  } else {
    print_line("  Using \"{}\" mode for stabilization\n  Stabilizing using {} latency and throughput", window.mode,
               latency_name(arguments, "average"));
    window.mode == "time_windows"
        ? print_line("  Measurement window: {} msec", window.interval_ms)
        : print_line("  Minimum number of samples in each window: {}", window.window_requests);
  }
  if (arguments.load.latency_threshold_ms > 0)
    print_line("  Latency limit: {} msec", arguments.load.latency_threshold_ms);
  if (!arguments.load.rate_range.empty())
    print_line("  Using {} distribution on request generation", arguments.load.distribution);
  if (arguments.request.shared_memory != "none") {
    print_line("  Using {} shared memory\n", arguments.request.shared_memory);
  } else {
    print_line("  Using {} inputs and {} outputs\n", workload.binary_inputs ? "binary" : "JSON",
               workload.requests.front().binary_outputs ? "binary" : "JSON");
  }
}

void print_heading(Level level) {
  level.is_rate ? print_line("Request Rate: {:.10g} inference requests per second", level.value)
                : print_line("Request concurrency: {:.10g}", level.value);
  std::fflush(stdout);
}

void print_measurement(const Measurement& result, const Arguments& arguments) {
  print_line("  Client: \n    Request count: {}", result.requests);
  if (result.level.is_rate) {
    print_line("    Delayed Request Count: {} (of {} sends, {:g} msec or more late; the worst by {} usec)",
               result.late_sends, result.sends, 1e3 * kLateSeconds, microseconds(result.worst_lateness));
  }
  print_line("    Throughput: {:g} infer/sec", result.throughput);
  const int64_t mean = microseconds(result.mean);
  if (!arguments.window.percentile)
    print_line("    Avg latency: {} usec (standard deviation {} usec)", mean, microseconds(result.deviation));
  for (const auto& [percent, seconds] : result.percentiles)
    print_line("    p{} latency: {} usec", percent, microseconds(seconds));
  const bool is_http = arguments.server.protocol == "http";
  const int64_t moving = microseconds(result.sending + result.receiving);
  print_line("    Avg {} time: {} usec ({} {} usec + response wait {} usec)", is_http ? "HTTP" : "gRPC", mean,
             is_http ? "send/recv" : "(un)marshal request/response", moving, mean - moving);
  if (result.server) print_server(*result.server);
  print_line("");
  std::fflush(stdout);
  if (!result.is_stable) {
    tell(
        "Failed to obtain stable measurement within {} measurement windows; the figures are those of the last three. "
        "Raise --measurement-{} or --stability-percentage.",
        arguments.window.most_trials, arguments.window.mode == "time_windows" ? "interval" : "request-count");
  }
  if (result.generator_share > kSaturated && result.requests > 1000) {
    tell("A thread of the load generator was {:.0f}% busy, so it may be the limit; raise --max-threads.",
         100 * result.generator_share);
  }
}

void print_summary(std::span<const Measurement> results, const Arguments& arguments) {
  print_line("Inferences/Second vs. Client {} Batch Latency", latency_name(arguments, "Average"));
  for (const Measurement& result : results) {
    print_line("{}: {:.10g}, throughput: {:g} infer/sec, latency {} usec",
               result.level.is_rate ? "Request Rate" : "Concurrency", result.level.value, result.throughput,
               microseconds(result.latency));
  }
}

std::string csv_of(std::vector<Measurement> results, const Arguments& arguments) {
  std::ranges::stable_sort(results, {}, &Measurement::throughput);
  std::string text = joined(cells_of(results.front(), arguments) | std::views::keys, ",") + '\n';
  for (const Measurement& result : results)
    text += joined(cells_of(result, arguments) | std::views::values, ",") + '\n';
  return text;
}

}  // namespace keelrt::perf
