#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "tools/diagnose/explain/compare.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

std::string_view label_of(const Cause& cause) {
  if (cause.name == "arithmetic") return "arithmetic rate";
  return cause.name == "kernels" ? "kernel choice" : std::string_view(cause.name);
}

// What is wrong with one run and not with the other.
std::vector<Finding> only_in(const Report& report, const Report& other) {
  std::vector<Finding> own = report.findings;
  std::erase_if(own, [&](const Finding& finding) {
    return finding.severity == Severity::Note || std::ranges::any_of(other.findings, [&](const Finding& each) {
             return each.cause == finding.cause && each.severity != Severity::Note;
           });
  });
  return own;
}

std::string ratio_text(double first, double second) {
  return formatted("{:.2f} times as {}", std::max(first / second, second / first), second > first ? "slow" : "fast");
}

double input_elements(const Report& report) {
  double total = 0;
  for (const InputReport& input : report.inputs)
    total += std::accumulate(input.shape.begin(), input.shape.end(), 1.0, std::multiplies());
  return total;
}

std::string cause_sentence(const Comparison& comparison, double difference) {
  std::vector<Cause> all = comparison.causes;
  all.push_back({"something unexplained", comparison.unexplained_seconds, {}});
  const auto [against, largest] =
      std::ranges::minmax(all, {}, [&](const Cause& each) { return each.seconds / difference; });
  if (against.seconds / difference > -0.1) {
    return formatted("The largest cause is {}, with {} of that.", label_of(largest),
                     percent_text(std::min(largest.seconds / difference, 1.0)));
  }
  return formatted("The largest cause is {} ({}), and {} works against it ({}).", label_of(largest),
                   duration_text(std::abs(largest.seconds)), label_of(against),
                   duration_text(std::abs(against.seconds)));
}

std::string summary_of(const Comparison& comparison) {
  const double first = comparison.first.run_seconds;
  const double second = comparison.second.run_seconds;
  const double growth = input_elements(comparison.second) / input_elements(comparison.first);
  const std::string scale =
      std::isnormal(growth) && growth > 0 && growth != 1
          ? formatted("B's inputs are {:.3g} times the size of A's, and for each element it is {}. ", growth,
                      ratio_text(first, second / growth))
          : "";
  if (std::abs(second - first) < 0.02 * first) return scale + "A and B take the same time, to within 2%.";
  return formatted("{}A run of B is {} as one of A: {} {}. {}", scale, ratio_text(first, second),
                   duration_text(std::abs(second - first)), second > first ? "more" : "less",
                   cause_sentence(comparison, second - first));
}

Json side_json(const Report& report, const Report& other) {
  return {
      {"model", report.model},         {"device_name", report.device_name}, {"kernels", report.kernels},
      {"precision", report.precision}, {"run_seconds", report.run_seconds}, {"own_findings", only_in(report, other)}};
}

}  // namespace

std::string comparison_text(const Comparison& comparison, std::string_view first_name, std::string_view second_name) {
  const auto& [first, second, causes, unexplained] = comparison;
  const auto side = [](std::string_view letter, std::string_view name, const Report& report) {
    return paragraph(formatted("{}: {}", name, report.summary.front()), letter);
  };
  const auto row = [](std::string_view label, double seconds, std::string_view evidence) {
    const std::string time = std::abs(seconds) < 5e-9 ? "0" : (seconds > 0 ? "+" : "") + duration_text(seconds);
    return formatted("  {:16}{:>10}{}{}\n", label, time, evidence.empty() ? "" : "  ", printable(evidence));
  };
  std::string text = paragraph(summary_of(comparison)) + "\n" + side("A  ", first_name, first) +
                     side("B  ", second_name, second) + "\nFrom A to B\n";
  for (const Cause& cause : causes) text += row(label_of(cause), cause.seconds, cause.evidence);
  text += row("unexplained", unexplained, "") + row("in all", second.run_seconds - first.run_seconds, "");
  const auto add_findings = [&](char letter, const Report& report, const Report& other) {
    if (const std::vector<Finding> own = only_in(report, other); !own.empty())
      text += formatted("\nOnly in {}\n{}", letter, to_text(own, report.run_seconds));
  };
  add_findings('A', first, second);
  add_findings('B', second, first);
  return text;
}

Json comparison_json(const Comparison& comparison) {
  const auto& [first, second, causes, unexplained] = comparison;
  Json listed = Json::array();
  for (const Cause& cause : causes)
    listed.push_back({{"cause", cause.name}, {"seconds", cause.seconds}, {"evidence", cause.evidence}});
  return {{"kind", "compare"},
          {"format", kReportFormat},
          {"summary", summary_of(comparison)},
          {"a", side_json(first, second)},
          {"b", side_json(second, first)},
          {"difference_seconds", second.run_seconds - first.run_seconds},
          {"causes", std::move(listed)},
          {"unexplained_seconds", unexplained}};
}

}  // namespace keelrt::diagnose
