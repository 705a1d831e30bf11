// The members of Session that profiles and `explain` use.
#include <chrono>

#include "keelrt/explain.h"
#include "session/io/input_parts.h"
#include "session/io/output_parts.h"
#include "session/operator_needs.h"
#include "session/plan_sizes.h"
#include "session/session.h"

namespace keel::session {

std::vector<runtime::StepTiming> Session::profile(std::span<const KeelrtTensor> inputs) {
  std::vector<runtime::StepTiming> timings;
  // Strings, sequences and maps are put together only for a caller who asks for them.
  std::vector<KeelrtTensor> results(output_values_.is_plain() ? 0 : outputs().size());
  run(inputs, results, &timings);
  for (const KeelrtTensor& result : results) delete result.owner;
  return timings;
}

void Session::run_converting(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                             std::vector<runtime::StepTiming>* timings, const Watchers& watchers) {
  using Clock = std::chrono::steady_clock;
  const auto now = [&] { return timings != nullptr ? Clock::now() : Clock::time_point(); };
  const auto note = [&](const ValueList& values, const char* name, Clock::time_point start) {
    if (timings == nullptr || values.is_plain()) return;
    const std::chrono::duration<double> time = Clock::now() - start;
    timings->push_back({.kernel = name, .seconds = time.count(), .on_host = true});
  };
  OutputParts results(output_values_, outputs_, outputs);
  Clock::time_point start = now();
  const InputParts parts(input_values_, inputs);
  note(input_values_, KEELRT_CONVERT_INPUTS, start);
  run_parts(parts.all(), results.all(), timings, watchers);
  start = now();
  results.deliver();
  note(output_values_, KEELRT_CONVERT_OUTPUTS, start);
}

void Session::judge_by_needs(std::span<const KeelrtTensor> inputs, std::span<StepWork> steps) {
  // A run that replaces a default is another session's.
  if (inputs.size() != input_values_.wholes().size()) return;
  const PlanSizes sizes = plan_sizes(general_plan(), input_values_, inputs);
  if (!sizes.is_served()) return;
  // No lock may be held while the model is imported, so two threads may both do so.
  std::shared_ptr<const OperatorNeeds> needs = needs_.load();
  if (!needs) {
    try {
      source_->check_unchanged();
    } catch (const Error&) {
      return;  // the plan still runs, so it can still be profiled
    }
    needs_ = needs = std::make_shared<const OperatorNeeds>(imported(*declared_specs(signature_)));
  }
  needs->judge(steps, sizes.symbols);
}

}  // namespace keel::session
