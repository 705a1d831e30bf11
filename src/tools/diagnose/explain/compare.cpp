// Steps are paired by their ONNX nodes. A step of the first run is turned into its partner by changing one thing at a
// time: its work, then the clock, the arithmetic rate, the bandwidth and the cost of a launch. Each change is charged
// to its cause. What then remains is the kernel's, if that is another, and otherwise unexplained.
#include "tools/diagnose/explain/compare.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <ranges>
#include <utility>

#include "base/format.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

struct Conditions {
  double flops = 0;
  double bytes = 0;
  double calls = 0;
  double arithmetic_rate = 0;
  double bandwidth = 0;
  double launch_seconds = 0;

  Conditions(const Report& report, const StepReport& step)
      : flops(step.flops),
        bytes(step.bytes),
        calls(static_cast<double>(step.calls)),
        arithmetic_rate(arithmetic_ceiling(report, step)),
        bandwidth(report.ceilings.bytes_per_second),
        launch_seconds(report.ceilings.launch_seconds) {}

  [[nodiscard]] double roofline() const { return std::max(flops / arithmetic_rate, bytes / bandwidth); }
  [[nodiscard]] double launches() const { return calls * launch_seconds; }
};

double clock_of(const Report& report) {
  return report.clocks.under_load ? report.clocks.under_load->sm_mhz.value_or(0) : 0;
}

// The ceilings are measured in bursts, at the highest clock.
double sustained_share(const Report& report) {
  const int most = report.clocks.most_sm_mhz.value_or(0);
  return most > 0 ? clock_of(report) / most : 1;
}

// Without the sizes that the CPU's kernels have in their names.
std::string plain_name(std::string_view kernel) {
  std::string plain;
  for (const auto word : std::views::split(kernel, ' ')) {
    if (!word.empty() && (word.front() < '0' || word.front() > '9')) plain.append(word.begin(), word.end());
  }
  return plain;
}

bool is_same_model(const Report& a, const Report& b) {
  const auto alike = [](const InputReport& x, const InputReport& y) { return x.name == y.name && x.dtype == y.dtype; };
  return a.traits.weights == b.traits.weights && std::ranges::equal(a.inputs, b.inputs, alike);
}

class Splitter {
 public:
  Splitter(const Report& first, const Report& second)
      : first_(first),
        second_(second),
        has_same_model_(is_same_model(first, second)),
        has_clocks_(clock_of(first) > 0 && clock_of(second) > 0),
        has_same_card_(has_clocks_ && first.device_name == second.device_name) {
    if (has_clocks_) clock_ratio_ = sustained_share(second) / sustained_share(first);
    if (has_same_card_) clock_ratio_ = clock_of(second) / clock_of(first);
  }

  std::map<std::string, double> split() {
    std::map<std::string, std::deque<const StepReport*>> partners;
    for (const StepReport& step : second_.steps) {
      if (step.is_kernel()) partners[step.nodes].push_back(&step);
    }
    for (const StepReport& step : first_.steps) {
      if (!step.is_kernel()) continue;
      std::deque<const StepReport*>& waiting = partners[step.nodes];
      charge(step, waiting.empty() ? nullptr : waiting.front());
      if (!waiting.empty()) waiting.pop_front();
    }
    for (const auto& [nodes, unpaired] : partners) {
      for (const StepReport* step : unpaired) unpaired_work() += step->seconds;
      changed_kernels_ += unpaired.size();
    }
    const auto growth = [&](const auto& figure) { return figure(second_) - figure(first_); };
    seconds_["copies"] = growth([](const Report& each) { return each.busy_seconds() - each.seconds.resident; });
    seconds_["clocks"] += growth([](const Report& each) { return each.run_seconds - each.busy_seconds(); });
    seconds_["launches"] += growth([](const Report& each) {
      return each.ceilings.round_trip_seconds +
             total_of(each, [](const StepReport& step) { return step.kind == "wait"; }).seconds;
    });
    return seconds_;
  }

  [[nodiscard]] size_t changed_kernels() const { return changed_kernels_; }

 private:
  double& unpaired_work() { return seconds_[has_same_model_ ? "kernels" : "model"]; }
  // With equal inputs, a step's FLOPs and bytes change only with its types and what is fused into it.
  double& changed_work() {
    return has_same_model_ && first_.inputs != second_.inputs ? seconds_["input"] : unpaired_work();
  }

  // A step without a partner is taken to the second machine all the same, where its time is saved.
  void charge(const StepReport& step, const StepReport* partner) {
    Conditions now(first_, step);
    const Conditions goal(second_, partner != nullptr ? *partner : step);
    // A step that is too short to fill the device keeps its latency. Any other keeps its share of the roofline.
    const bool is_short = step.bound == "launch" || step.seconds <= now.launches() || now.roofline() == 0;
    const double least = now.launches() + now.roofline();
    const double launch_share = is_short ? std::min(step.seconds / least, 1.0) : 1;
    const double slack = is_short ? launch_share : (step.seconds - now.launches()) / now.roofline();
    const double latency = is_short ? std::max(step.seconds - least, 0.0) / now.calls : 0;
    double time = step.seconds;
    const auto settle = [&](double& cause) {
      const double before =
          std::exchange(time, (slack * now.roofline()) + (launch_share * now.launches()) + (latency * now.calls));
      cause += time - before;
    };
    now.flops = goal.flops;
    now.bytes = goal.bytes;
    now.calls = goal.calls;
    settle(changed_work());
    now.arithmetic_rate *= clock_ratio_;
    settle(seconds_["clocks"]);
    // On one card, with the same kind of arithmetic, the rate differs by the clock alone.
    if (!has_same_card_) now.arithmetic_rate = goal.arithmetic_rate * clock_ratio_;
    if (has_same_card_ && (first_.kernels != second_.kernels || first_.precision != second_.precision))
      now.arithmetic_rate = goal.arithmetic_rate;
    // One device's ceiling is lower only because other kernels were forced on it.
    const bool is_forced = first_.device_name == second_.device_name && first_.kernels != second_.kernels &&
                           first_.precision == second_.precision;
    settle(seconds_[is_forced ? "kernels" : "arithmetic"]);
    now.bandwidth = goal.bandwidth;
    settle(seconds_["bandwidth"]);
    now.launch_seconds = goal.launch_seconds;
    settle(seconds_["launches"]);
    if (partner != nullptr && plain_name(partner->kernel) == plain_name(step.kernel) &&
        first_.kernels == second_.kernels && partner->operands == step.operands)
      return;
    ++changed_kernels_;
    (partner != nullptr ? seconds_["kernels"] : unpaired_work()) += (partner != nullptr ? partner->seconds : 0) - time;
  }

  const Report& first_;
  const Report& second_;
  bool has_same_model_;
  bool has_clocks_;
  bool has_same_card_;
  double clock_ratio_ = 1;
  size_t changed_kernels_ = 0;
  std::map<std::string, double> seconds_;
};

// Returns the arithmetic ceiling of the step that has the most FLOPs.
double main_rate(const Report& report) {
  const auto main = std::ranges::max_element(report.steps, {}, &StepReport::flops);
  return arithmetic_ceiling(report, main != report.steps.end() ? *main : StepReport());
}

std::string side_of(std::string_view cause, const Report& report) {
  if (cause == "arithmetic") return amount_text(main_rate(report), "FLOP/s");
  if (cause == "bandwidth") return amount_text(report.ceilings.bytes_per_second, "B/s");
  if (cause == "launches") return duration_text(report.ceilings.launch_seconds) + " each";
  if (cause == "kernels") return formatted("{} in {}", report.kernels, report.precision);
  if (cause == "input") return to_text(report.inputs);
  if (cause == "model") return formatted("{} in {}", report.model, counted(report.steps.size(), "step"));
  if (cause == "copies") {
    return report.copies == "none" ? "none"
                                   : formatted("{} {}", amount_text(report.traits.copied_bytes, "B"), report.copies);
  }
  const std::string pace = report.has_gaps ? formatted("after {} idle", duration_text(report.seconds.pause)) : "busy";
  return clock_of(report) > 0 ? formatted("{:.0f} MHz, {}", clock_of(report), pace) : pace;
}

}  // namespace

Comparison compare(const Report& first, const Report& second) {
  Comparison comparison{first, second, {}, second.run_seconds - first.run_seconds};
  Splitter splitter(first, second);
  std::map<std::string, double> seconds = splitter.split();
  for (const char* name : {"arithmetic", "bandwidth", "clocks", "copies", "launches", "kernels", "input", "model"}) {
    const std::string_view cause = name;
    if (cause == "model" && is_same_model(first, second)) continue;
    const std::string before = side_of(cause, first);
    const std::string after = side_of(cause, second);
    std::string evidence = before == after ? before + " in both" : formatted("{} -> {}", before, after);
    if (cause == "kernels" && seconds[name] != 0 && splitter.changed_kernels() > 0)
      evidence += formatted("; what remains of {} with other kernels", counted(splitter.changed_kernels(), "step"));
    if (cause == "model") evidence += "; steps with other nodes cannot be paired";
    comparison.causes.push_back({name, seconds[name], std::move(evidence)});
    comparison.unexplained_seconds -= seconds[name];
  }
  std::ranges::stable_sort(comparison.causes, std::greater(), [](const Cause& each) { return std::abs(each.seconds); });
  return comparison;
}

}  // namespace keelrt::diagnose
