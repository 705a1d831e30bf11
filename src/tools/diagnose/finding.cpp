#include "tools/diagnose/finding.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

constexpr std::array<std::string_view, 3> kSeverityNames{"broken", "slow", "note"};

std::string cost_text(const Finding& finding, double seconds) {
  if (finding.severity != Severity::Slow || finding.lost_share <= 0) return {};
  if (seconds <= 0) return formatted(" It costs about {} of the time.", percent_text(finding.lost_share));
  return formatted(" It costs about {} a run ({}).", duration_text(finding.lost_share * seconds),
                   percent_text(finding.lost_share));
}

}  // namespace

void rank(std::vector<Finding>& findings) {
  std::ranges::stable_sort(findings, {},
                           [](const Finding& finding) { return std::pair(finding.severity, -finding.lost_share); });
}

bool is_healthy(const std::vector<Finding>& findings) {
  return std::ranges::all_of(findings, [](const Finding& finding) { return finding.severity == Severity::Note; });
}

std::string to_text(const std::vector<Finding>& findings, double seconds) {
  std::string text;
  int number = 0;
  for (const Finding& finding : findings) {
    const bool is_note = finding.severity == Severity::Note;
    if (!text.empty()) text += '\n';
    text += paragraph(formatted("{}{} [{}]", finding.title, cost_text(finding, seconds), finding.cause),
                      is_note ? "Note: " : formatted("{}. ", ++number));
    text += paragraph(finding.evidence, "   Evidence: ");
    text += paragraph(finding.fix, is_note ? "   Advice:   " : "   Fix:      ");
  }
  return text;
}

void to_json(Json& json, const Finding& finding) {
  json = {{"cause", finding.cause}, {"severity", kSeverityNames[static_cast<size_t>(finding.severity)]},
          {"title", finding.title}, {"evidence", finding.evidence},
          {"fix", finding.fix},     {"lost_share", finding.lost_share}};
}

void from_json(const Json& json, Finding& finding) {
  const std::string severity = json.at("severity");
  const auto* named = std::ranges::find(kSeverityNames, severity);
  if (named == kSeverityNames.end()) keel::fail(keel::ErrorCode::InvalidArgument, "\"{}\" is not a severity", severity);
  finding = {json.at("cause"), static_cast<Severity>(named - kSeverityNames.begin()),
             json.at("title"), json.at("evidence"),
             json.at("fix"),   json.at("lost_share")};
}

}  // namespace keelrt::diagnose
