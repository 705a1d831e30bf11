// The page holds the report as JSON, and its script puts each text into the document as text.
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/explain/output.h"
#include "tools/diagnose/json_fields.h"

namespace keelrt::diagnose {
namespace {

constexpr std::string_view kPage =
#include "explain_page.inc"
    ;
constexpr std::string_view kPlaceOfData = "REPORT_DATA";

}  // namespace

std::string report_html(const Report& report) {
  Json data = report_json(report);
  for (Json& part : data["breakdown"]) part["label"] = part_label(part["name"].get<std::string>());
  for (size_t index = 0; index < report.steps.size(); ++index)
    data["steps"][index]["ceiling"] = arithmetic_ceiling(report, report.steps[index]);
  for (const auto& [name, fact] : report_facts(report)) data["facts"][name] = fact;

  const size_t place = kPage.find(kPlaceOfData);
  std::string page(kPage.substr(0, place));
  // Within a script element only "<" can begin markup, and in JSON it occurs only inside strings.
  for (const char letter : json_text(data)) page += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  return page.append(kPage.substr(place + kPlaceOfData.size()));
}

}  // namespace keelrt::diagnose
