#include "tools/cli/explain.h"

#include <fstream>

#include "os/path.h"
#include "tools/common/files.h"
#include "tools/common/text.h"
#include "tools/diagnose/explain/compare.h"
#include "tools/diagnose/explain/estimate.h"
#include "tools/diagnose/explain/measure.h"
#include "tools/diagnose/explain/output.h"
#include "tools/diagnose/json_fields.h"
#include "tools/diagnose/probe/cuda_order.h"

namespace keelrt::tools::cli {
namespace {

using diagnose::json_text;
using diagnose::Report;

bool holds_json(const std::filesystem::path& given) {
  const std::filesystem::path path = keel::os::system_path(given);
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return false;
  std::array<char, 256> start{};
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), start.size());
  return diagnose::looks_like_json({start.data(), static_cast<size_t>(file.gcount())});
}

Report read_report(const std::string& path) {
  return concerning(path, [&] { return diagnose::parse_report(read_file(path)); });
}

void print(const std::string& text) { print_line("{}", trimmed(text, "\n")); }

void check_outputs(const std::string& model, const ExplainArguments& explain) {
  using keel::os::is_same_place;
  for (const std::string& path : {explain.html, explain.trace}) {
    if (path.empty()) continue;
    if (!model.empty() && is_same_place(path, model))
      reject("{}: this would overwrite the file that is explained", path);
    concerning(path, [&] { check_replaceable(path); });
  }
  if (!explain.html.empty() && !explain.trace.empty() && is_same_place(explain.html, explain.trace))
    reject("--html and --trace name the same file");
}

void save(const std::string& path, const std::string& text) {
  concerning(path, [&] { replace_file(path, [&](std::ostream& out) { out << text; }); });
  tell("Wrote {}", path);
}

Report measured(const ModelArguments& model, const InputArguments& input_arguments, const ExplainArguments& explain) {
  Inputs sources(input_arguments);
  diagnose::Machine machine = diagnose::probe_machine({model.path});
  const Stopwatch loading;
  const Engine engine = load_engine(model);
  const double load_seconds = loading.milliseconds() / 1e3;
  if (engine.info().device != std::string_view("cpu")) diagnose::find_cuda_order(machine);
  const std::vector<TensorView> inputs = sources.complete(engine);
  const char* copies = explain.pinned ? "pinned" : explain.copies ? "pageable" : "none";
  return diagnose::measure({engine, model.path, model.options, load_seconds, inputs}, machine,
                           {explain.seconds, copies, explain.gap_seconds});
}

void print_estimate(const ModelArguments& model, const InputArguments& input_arguments,
                    const ExplainArguments& explain) {
  std::vector<const keel::nvidia::Card*> cards;
  for (const std::string& list : explain.cards) {
    for (const std::string& name : list_items(list)) cards.push_back(&diagnose::find_card(name));
  }
  if (cards.empty()) reject("--on names no card");
  Inputs sources(input_arguments);
  // Only to learn what the inputs are, so the notices about its precision and tuning do not apply.
  const Engine engine(
      model.path,
      {.device = "cpu", .on_notice = [](std::string_view /*message*/) {}, .operators = model.options.operators});
  check_tensor_types(engine);
  const diagnose::Estimate estimate = diagnose::estimate(model.path, model.options, sources.complete(engine), cards);
  print(explain.json ? json_text(estimate_json(estimate)) : estimate_text(estimate));
}

}  // namespace

void explain_command(const ModelArguments& model, const InputArguments& input_arguments,
                     const ExplainArguments& explain) {
  constexpr size_t kUsualSteps = 10;
  const bool is_saved = holds_json(model.path);
  if (is_saved && explain.measures)
    reject("{} is a saved report, so flags that say how to run it do not apply", model.path);
  if (!explain.cards.empty()) return print_estimate(model, input_arguments, explain);
  check_outputs(model.path, explain);
  const Report report = is_saved ? read_report(model.path) : measured(model, input_arguments, explain);
  print(explain.json ? json_text(report_json(report))
                     : report_text(report, explain.all_steps ? report.steps.size() : kUsualSteps));
  if (!explain.html.empty()) save(explain.html, report_html(report));
  if (!explain.trace.empty()) save(explain.trace, json_text(report_trace(report)));
}

void compare_command(const CompareArguments& compare) {
  const Report first = read_report(compare.first);
  const Report second = read_report(compare.second);
  const diagnose::Comparison comparison = diagnose::compare(first, second);
  print(compare.json ? json_text(comparison_json(comparison))
                     : comparison_text(comparison, compare.first, compare.second));
}

}  // namespace keelrt::tools::cli
