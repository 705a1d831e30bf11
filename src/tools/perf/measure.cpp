#include "tools/perf/measure.h"

#include <cmath>
#include <csignal>
#include <deque>

#include "base/function_ref.h"
#include "base/percentile.h"

namespace keelrt::perf {
namespace {

constexpr size_t kStableWindows = 3;

std::atomic<bool> is_interrupted = false;

void on_interrupt(int number) {
  is_interrupted = true;
  std::signal(number, SIG_DFL);
}

void wait_until(keel::FunctionRef<bool()> is_done) {
  while (!is_done()) {
    if (is_interrupted) reject("interrupted");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Measurement summary_of(const Window& window, const Arguments& arguments) {
  Measurement result{.requests = std::ssize(window.replies),
                     .sends = window.sends,
                     .late_sends = window.late_sends,
                     .worst_lateness = window.worst_lateness};
  if (window.replies.empty()) return result;
  const auto count = static_cast<double>(result.requests);
  result.throughput = count * static_cast<double>(arguments.request.batch) / window.seconds;
  std::vector<float> totals;
  for (const Timing& timing : window.replies) {
    totals.push_back(timing.total);
    result.mean += timing.total / count;
    result.sending += timing.sending / count;
    result.receiving += timing.receiving / count;
  }
  double squares = 0;
  for (const double total : totals) squares += (total - result.mean) * (total - result.mean);
  result.deviation = std::sqrt(squares / std::max(count - 1, 1.0));
  const std::optional<int> chosen = arguments.window.percentile;
  for (const int percent : {50, 90, 95, 99, chosen.value_or(50)}) {
    result.percentiles[percent] = keel::percentile(totals, percent, keel::PercentileRule::NearestIndex);
  }
  result.latency = chosen ? result.percentiles[*chosen] : result.mean;
  return result;
}

struct Trial {
  std::optional<ServerTotals> server_before;
  Window window;
  Measurement summary;
};

bool is_stable(const std::deque<Trial>& trials, double percent) {
  const auto agrees = [&](double Measurement::* figure) {
    const auto [least, most] =
        std::ranges::minmax_element(trials, {}, [&](const Trial& each) { return each.summary.*figure; });
    return least->summary.*figure > 0 && most->summary.*figure <= least->summary.*figure * (1 + percent / 100);
  };
  return trials.size() == kStableWindows && agrees(&Measurement::throughput) && agrees(&Measurement::latency);
}

void wait_for_window(const Load& load, const WindowArguments& window, bool has_count) {
  const bool counts = window.mode == "count_windows";
  // perf_analyzer looks at the count once a second.
  const Clock::time_point end =
      Clock::now() +
      std::chrono::milliseconds(counts ? std::min<int64_t>(window.interval_ms, 1000) : window.interval_ms);
  wait_until([&] {
    if (load.has_ended() || has_count) return load.has_ended();
    return Clock::now() >= end && (!counts || std::cmp_greater_equal(load.replies_in_window(), window.window_requests));
  });
}

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, on_interrupt);
  std::signal(SIGTERM, on_interrupt);
}

Measurement measure(Client& client, const ServedModel& model, const LoadPlan& plan, const Arguments& arguments,
                    Level level) {
  const WindowArguments& window = arguments.window;
  if (!level.is_rate && window.request_count > 0 && static_cast<double>(window.request_count) < level.value)
    reject("--request-count is {}, too few to reach a concurrency of {}", window.request_count, level.value);
  if (window.warm_up_count > 0) wait_for_window(Load(plan, level, window.warm_up_count), window, true);

  std::optional<ServerTotals> server = model.totals(client);
  Load load(plan, level, window.request_count);
  std::deque<Trial> trials;
  bool has_settled = false;
  for (int number = 1; number <= window.most_trials && !has_settled; ++number) {
    wait_for_window(load, window, window.request_count > 0);
    Trial& trial = trials.emplace_back(server, load.take_window());
    server = model.totals(client);
    trial.summary = summary_of(trial.window, arguments);
    if (arguments.report.verbose) {
      print_line("  Pass [{}] throughput: {:g} infer/sec. Latency: {:.0f} usec", number, trial.summary.throughput,
                 1e6 * trial.summary.latency);
    }
    if (trials.size() > kStableWindows) trials.pop_front();
    has_settled = window.request_count > 0 || is_stable(trials, window.stability_percent);
  }
  load.stop_sending();
  wait_until([&] { return load.has_ended(); });

  Window merged;
  for (const Trial& trial : trials) merged.add(trial.window);
  if (merged.replies.empty()) reject("no reply came within a window; raise --measurement-interval");
  // The last of N requests leaves after only N - 1 gaps.
  if (level.is_rate && arguments.load.distribution == "constant")
    merged.seconds = std::max(merged.seconds, static_cast<double>(window.request_count) / level.value);
  Measurement result = summary_of(merged, arguments);
  result.level = level;
  result.is_stable = has_settled;
  result.generator_share = load.busiest_share();
  if (server) result.server = *server - *trials.front().server_before;
  return result;
}

}  // namespace keelrt::perf
